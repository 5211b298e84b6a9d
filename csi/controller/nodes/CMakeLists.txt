warmset_library(csi_nodes SANITIZE
  DEPS csi_placement csi_webhook cluster_proto
  TEST_DEPS csi_kube_testing)
