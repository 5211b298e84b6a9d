warmset_library(csi_kube SANITIZE DEPS base nlohmann_json::nlohmann_json)
