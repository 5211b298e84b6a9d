warmset_library(peer DEPS volume node_proto peer_proto TEST_DEPS volume_testing SANITIZE)
