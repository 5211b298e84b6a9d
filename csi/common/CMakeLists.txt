warmset_library(csi_common DEPS base csi_proto node_proto)
target_compile_definitions(csi_common PRIVATE WARMSET_VERSION="${PROJECT_VERSION}")
