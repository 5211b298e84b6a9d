warmset_library(base SANITIZE
  DEPS absl::status absl::statusor absl::strings absl::time fmt::fmt OpenSSL::SSL PkgConfig::CURL PkgConfig::LMDB
       Threads::Threads yaml-cpp
  TEST_DEPS PkgConfig::HTTPLIB)
