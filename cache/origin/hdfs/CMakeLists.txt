warmset_library(origin_hdfs SANITIZE DEPS origin nlohmann_json::nlohmann_json PkgConfig::KRB5
  TEST_DEPS origin_testing origins)
if(WARMSET_TESTS)
  target_compile_definitions(origin_hdfs_testing PRIVATE
    WARMSET_RUN_HDFS="${PROJECT_SOURCE_DIR}/tools/hdfs/run.sh")
endif()
