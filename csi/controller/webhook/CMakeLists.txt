warmset_library(controller_webhook SANITIZE
  DEPS controller_provision PkgConfig::HTTPLIB OpenSSL::SSL
  TEST_DEPS csi_kube_testing)
