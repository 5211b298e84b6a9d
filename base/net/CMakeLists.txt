warmset_library(net SANITIZE DEPS base OpenSSL::SSL PkgConfig::CURL TEST_DEPS PkgConfig::HTTPLIB)
