warmset_library(peer DEPS index fetch node_proto peer_proto TEST_DEPS volume_testing SANITIZE)
