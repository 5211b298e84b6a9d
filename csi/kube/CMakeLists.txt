warmset_library(csi_kube SANITIZE DEPS config nlohmann_json::nlohmann_json)
