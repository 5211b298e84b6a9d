warmset_library(volume DEPS index fetch TEST_DEPS origin_testing store_testing SANITIZE)
