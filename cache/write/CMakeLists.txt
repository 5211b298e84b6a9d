warmset_library(write DEPS volume TEST_DEPS origin_posix volume_testing SANITIZE)
