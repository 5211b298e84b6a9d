warmset_library(scratch DEPS volume write TEST_DEPS volume_testing SANITIZE)
