warmset_library(index DEPS origin PkgConfig::XXHASH TEST_DEPS origin_testing SANITIZE)
