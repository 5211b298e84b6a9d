warmset_library(controller_placement SANITIZE
  DEPS controller_provision node_proto
  TEST_DEPS csi_kube_testing)
