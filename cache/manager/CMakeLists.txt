warmset_library(manager SANITIZE DEPS origins volume peer write node_proto)
