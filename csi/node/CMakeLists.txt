warmset_library(csi_node SANITIZE
  DEPS csi_common csi_kube fuse_mount metrics cluster_proto registration_proto)
