warmset_library(write SANITIZE DEPS volume origin_bucket
  TEST_DEPS origin_posix origin_s3_testing volume_testing)
