warmset_library(write SANITIZE DEPS volume origin_bucket
  TEST_DEPS origins origin_s3_testing volume_testing)
