warmset_library(controller_nodes SANITIZE
  DEPS controller_placement controller_webhook cluster_proto
  TEST_DEPS csi_kube_testing)
