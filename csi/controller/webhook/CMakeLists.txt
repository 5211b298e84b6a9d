warmset_library(csi_webhook SANITIZE
  DEPS csi_provision PkgConfig::HTTPLIB OpenSSL::SSL
  TEST_DEPS csi_kube_testing)
