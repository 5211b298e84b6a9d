warmset_library(origin SANITIZE DEPS base nlohmann_json::nlohmann_json PkgConfig::KRB5 pugixml)
