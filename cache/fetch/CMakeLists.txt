warmset_library(fetch DEPS origin store PkgConfig::XXHASH TEST_DEPS origin_testing store_testing SANITIZE HOT)
