warmset_library(fuse_sidecar DEPS fuse_server)
