warmset_library(csi_common DEPS base csi_proto)
set_source_files_properties(rpc.cc PROPERTIES COMPILE_DEFINITIONS WARMSET_VERSION="${PROJECT_VERSION}")
