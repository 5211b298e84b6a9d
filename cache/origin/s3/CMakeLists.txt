warmset_library(origin_s3 SANITIZE DEPS origin nlohmann_json::nlohmann_json pugixml
  TEST_DEPS origin_testing origins)
