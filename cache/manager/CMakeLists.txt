warmset_library(manager SANITIZE DEPS peer write node_proto)
