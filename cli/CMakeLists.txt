warmset_library(cli DEPS fuse_sidecar csi_controller csi_node nlohmann_json::nlohmann_json)

add_executable(warmset main.cc)
target_link_libraries(warmset PRIVATE cli)
target_compile_definitions(warmset PRIVATE WARMSET_VERSION="${PROJECT_VERSION}")
set_target_properties(warmset PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(kubectl)
