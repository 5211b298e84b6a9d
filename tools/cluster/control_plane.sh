# shellcheck shell=bash
# Node 0: the bridge, etcd, the Kubernetes control plane and DNS.

boot_control_plane() {
  local pki=$STATE/pki
  # shellcheck disable=SC2034 # for supervise
  LOG_DIR=$STATE/node0/var/log RUN_DIR=$STATE/node0/run
  cd "$STATE/node0" || exit
  mount -t proc proc /proc
  ip link add br0 address 02:00:00:00:00:00 type bridge
  ip address add "$BRIDGE_IP/24" dev br0
  ip link set br0 up
  add_pod_routes 0

  supervise relay-host nsenter --net=/proc/self/fd/3 socat \
    "TCP-LISTEN:$API_PORT,bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=128" UNIX:run/api.sock
  exec 3<&-
  supervise relay socat UNIX-LISTEN:run/api.sock,unlink-early,fork,backlog=128 \
    "TCP:127.0.0.1:$API_PORT,nodelay"

  supervise etcd etcd --data-dir etcd --unsafe-no-fsync --log-level warn \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
  # Aggregator routing sends webhook calls straight to a Service's pods.
  supervise kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$BRIDGE_IP" --secure-port "$API_PORT" \
    --service-cluster-ip-range "$SERVICE_NET" --enable-aggregator-routing --allow-privileged \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --client-ca-file "$pki/ca.crt" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --kubelet-preferred-address-types InternalIP --kubelet-certificate-authority "$pki/ca.crt" \
    --kubelet-client-certificate "$pki/kubelet-client.crt" \
    --kubelet-client-key "$pki/kubelet-client.key" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$pki/service-account.pub" \
    --service-account-signing-key-file "$pki/service-account.key"
  touch booted

  wait_for 300 "the API server" kubectl get --raw /readyz
  supervise kube-controller-manager kube-controller-manager --leader-elect=false --secure-port 0 \
    --kubeconfig "$pki/controller-manager.conf" --use-service-account-credentials \
    --root-ca-file "$pki/ca.crt" --service-account-private-key-file "$pki/service-account.key" \
    --flex-volume-plugin-dir "$PWD/flexvolume" --kube-api-qps 200 --kube-api-burst 300
  supervise kube-scheduler kube-scheduler --leader-elect=false --secure-port 0 \
    --kubeconfig "$pki/scheduler.conf"

  # No upstream resolver: a name outside the cluster does not exist.
  cat >Corefile <<COREFILE
cluster.local {
  bind $BRIDGE_IP
  kubernetes {
    kubeconfig $STATE/kubeconfig
  }
}
. {
  bind $BRIDGE_IP
  template ANY ANY {
    rcode NXDOMAIN
  }
}
COREFILE
  supervise coredns coredns -conf Corefile
}
