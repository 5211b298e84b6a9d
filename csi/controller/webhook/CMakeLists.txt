warmset_library(controller_webhook SANITIZE
  DEPS controller_provision http_server
  TEST_DEPS csi_kube_testing)
