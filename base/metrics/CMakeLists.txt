warmset_library(metrics SANITIZE DEPS http_server PkgConfig::PROMETHEUS)
