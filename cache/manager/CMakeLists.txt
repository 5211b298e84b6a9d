warmset_library(manager SANITIZE DEPS origins volume peer write scratch node_proto)
