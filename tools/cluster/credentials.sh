# shellcheck shell=bash
# The cluster's certificate authority, certificates and kubeconfigs.

new_key() { openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1"; }

# issue PREFIX SUBJECT [ALT_NAMES]: writes PREFIX.key and PREFIX.crt.
issue() {
  new_key "$1.key"
  openssl req -x509 -days 365 -key "$1.key" -subj "$2" -out "$1.crt" \
    -CA "$STATE/pki/ca.crt" -CAkey "$STATE/pki/ca.key" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    ${3:+-addext "subjectAltName=$3"}
}

# write_kubeconfig FILE SUBJECT [HOST:PORT]
write_kubeconfig() {
  local client=$1.client
  issue "$client" "$2"
  cat >"$1" <<YAML
apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: local}}]
clusters:
- name: local
  cluster:
    server: https://${3:-$BRIDGE_IP:$API_PORT}
    certificate-authority-data: $(base64 -w0 "$STATE/pki/ca.crt")
users:
- name: local
  user:
    client-certificate-data: $(base64 -w0 "$client.crt")
    client-key-data: $(base64 -w0 "$client.key")
YAML
  chmod 600 "$1"
  rm "$client".{crt,key}
}

create_credentials() {
  local pki=$STATE/pki names
  mkdir "$pki"
  new_key "$pki/ca.key"
  new_key "$pki/service-account.key"
  openssl pkey -in "$pki/service-account.key" -pubout -out "$pki/service-account.pub"
  openssl req -x509 -days 365 -key "$pki/ca.key" -subj /CN=cluster-ca -out "$pki/ca.crt"
  names=IP:127.0.0.1,IP:$BRIDGE_IP,IP:$API_SERVICE_IP
  names+=$(printf ',DNS:%s' kubernetes{,.default,.default.svc,.default.svc.cluster.local})
  issue "$pki/apiserver" /CN=kube-apiserver "$names"
  issue "$pki/kubelet-client" /O=system:masters/CN=kube-apiserver-kubelet-client
  write_kubeconfig "$pki/controller-manager.conf" /CN=system:kube-controller-manager
  write_kubeconfig "$pki/scheduler.conf" /CN=system:kube-scheduler
  write_kubeconfig "$STATE/kubeconfig" /O=system:masters/CN=admin "127.0.0.1:$API_PORT"
}
