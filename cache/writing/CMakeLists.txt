warmset_library(writing DEPS volume TEST_DEPS volume_testing SANITIZE)
