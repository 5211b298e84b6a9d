# Separate from net, so that kubectl-warmset builds and runs without libmicrohttpd.
warmset_library(http_server SANITIZE DEPS net PkgConfig::MICROHTTPD)
