warmset_library(write DEPS volume TEST_DEPS volume_testing SANITIZE)
