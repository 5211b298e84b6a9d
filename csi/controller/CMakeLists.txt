warmset_library(csi_controller SANITIZE
  DEPS csi_common csi_kube cluster_proto PkgConfig::HTTPLIB OpenSSL::SSL
  TEST_DEPS csi_kube_testing)
