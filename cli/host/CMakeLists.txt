warmset_library(cli_host DEPS fuse_sidecar nlohmann_json::nlohmann_json)
