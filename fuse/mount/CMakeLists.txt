warmset_library(fuse_mount DEPS base handover_proto SANITIZE)
