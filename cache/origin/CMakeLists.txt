warmset_library(origin SANITIZE DEPS config nlohmann_json::nlohmann_json PkgConfig::KRB5 pugixml)
if(WARMSET_TESTS)
  target_compile_definitions(origin_testing PRIVATE WARMSET_RUN_HDFS="${PROJECT_SOURCE_DIR}/tools/hdfs/run.sh")
endif()
