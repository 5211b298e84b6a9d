warmset_library(fuse_sidecar SANITIZE DEPS fuse_server manager metrics)
