warmset_library(origin SANITIZE DEPS base absl::cord nlohmann_json::nlohmann_json PkgConfig::KRB5 pugixml)
set_source_files_properties(testing/test_hdfs.cc PROPERTIES
  COMPILE_DEFINITIONS WARMSET_RUN_HDFS="${PROJECT_SOURCE_DIR}/tools/hdfs/run.sh")
