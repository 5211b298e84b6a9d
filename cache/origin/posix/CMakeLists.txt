warmset_library(origin_posix SANITIZE DEPS origin TEST_DEPS origin_testing origins)
