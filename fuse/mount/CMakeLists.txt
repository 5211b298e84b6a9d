warmset_library(fuse_mount DEPS net handover_proto SANITIZE)
