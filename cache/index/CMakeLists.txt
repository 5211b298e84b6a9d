warmset_library(index DEPS db origin PkgConfig::XXHASH TEST_DEPS origin_testing SANITIZE HOT)
