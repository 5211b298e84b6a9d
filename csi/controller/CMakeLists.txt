warmset_library(csi_controller SANITIZE
  DEPS csi_common csi_kube cluster_proto
  TEST_DEPS csi_kube_testing)
