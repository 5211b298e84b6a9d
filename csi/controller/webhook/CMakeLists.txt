warmset_library(controller_webhook SANITIZE
  DEPS controller_provision metrics
  TEST_DEPS csi_kube_testing)
