# shellcheck shell=bash
# Nodes 1 and up: a root directory, containerd, kubelet and kube-proxy.

# Lays out node N's root directory, $STATE/nodeN, which outlives reboots.
create_worker() {
  local n=$1 root=$STATE/node$1 ip dir
  ip=$(node_ip "$n")
  mkdir -p "$root"/{dev,mnt,proc,root,run,sys,usr,var/lib/kubelet} \
    "$root"/etc/{cni/net.d,containerd,kubernetes/kubelet.d}
  install -d -m 1777 "$root/tmp"
  ln -sfn /run "$root/var/run"
  for dir in bin sbin lib lib64; do ln -sfn "usr/$dir" "$root/$dir"; done
  cp -a /etc/alternatives "$root/etc"
  cp /etc/{group,ld.so.cache,nsswitch.conf,os-release,passwd} "$root/etc"
  # Without this, nft lists "tcp" as 6. When kube-proxy reads its rules back, at a restart and every
  # hour, it then takes each Service's rule for a stale one, and deletes it.
  cp /etc/protocols "$root/etc"
  openssl rand -hex 16 >"$root/etc/machine-id"
  printf '127.0.0.1 localhost\n%s node%s\n' "$ip" "$n" >"$root/etc/hosts"
  echo "nameserver $BRIDGE_IP" >"$root/etc/resolv.conf"

  dir=$root/etc/kubernetes
  cp "$STATE/pki/ca.crt" "$dir"
  issue "$dir/kubelet" "/CN=node$n" "IP:$ip,DNS:node$n"
  write_kubeconfig "$dir/kubelet.conf" "/O=system:nodes/CN=system:node:node$n"
  write_kubeconfig "$dir/kube-proxy.conf" /CN=system:kube-proxy

  cat >"$root/etc/containerd/config.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true # lowering the score takes CAP_SYS_RESOURCE
  disable_apparmor = true
  containerd.snapshotter = "overlayfs"
  cni.bin_dir = "/usr/lib/cni"
TOML

  cat >"$root/etc/cni/net.d/10-pods.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam",
           "ranges": [[{"subnet": "$(pod_net "$n")"}]], "routes": [{"dst": "$CLUSTER_NET"}]}}]}
JSON

  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
tlsCertFile: /etc/kubernetes/kubelet.crt
tlsPrivateKeyFile: /etc/kubernetes/kubelet.key
clusterDomain: cluster.local
clusterDNS: [$BRIDGE_IP]
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true # never write a global sysctl
makeIPTablesUtilChains: false
oomScoreAdj: 0
volumeStatsAggPeriod: 4s
maxOpenFiles: $(ulimit -Hn)
volumePluginDir: /var/lib/kubelet/flexvolume
# Images cannot be pulled again, and the disk is the host's: never reclaim it.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML

  cat >"$dir/kube-proxy.yaml" <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /etc/kubernetes/kube-proxy.conf}
mode: nftables
clusterCIDR: $POD_NET
nodePortAddresses: [primary]
oomScoreAdj: 0
# The size of the conntrack table is global; zero leaves it alone.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
YAML
}

connect_worker() {
  local n=$1 control
  control=/proc/$(node_pid 0)/ns/net
  nsenter --net="$control" ip link delete "node$n" 2>/dev/null || true # from the last boot
  # A fixed MAC address keeps the other nodes' ARP entries valid across a reboot.
  ip link add eth0 address "02:00:00:00:00:0$n" type veth peer name "node$n" netns "$control"
  nsenter --net="$control" ip link set "node$n" master br0 up
  ip address add "$(node_ip "$n")/24" dev eth0
  ip link set eth0 up
  ip route add "$SERVICE_NET" dev eth0 # a packet needs a route before kube-proxy rewrites it
  add_pod_routes "$n"
  echo 1 >/proc/sys/net/ipv4/ip_forward # this namespace's own
}

# Makes the current directory the root, with the host's /usr read-only.
enter_worker_root() {
  local device setting file
  mount --bind -o ro /usr usr
  mkdir -p "./$TOOLS"
  mount --bind -o ro "$TOOLS" "./$TOOLS"
  mount -t proc proc proc
  mount -t sysfs -o ro sysfs sys
  mount -t tmpfs -o mode=755 tmpfs run

  # Privileged pods get every device of their node, so a node has few.
  mount -t tmpfs -o mode=755 tmpfs dev
  for device in full fuse kmsg null random tty urandom zero; do cp -a "/dev/$device" dev; done
  chmod 666 dev/fuse
  mkdir dev/{pts,shm}
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  mount -t tmpfs tmpfs dev/shm
  ln -s pts/ptmx dev/ptmx
  ln -s /proc/self/fd dev/fd

  mount_cgroups sys/fs/cgroup

  # Kubelet requires these global sysctl values, so cover them with private files.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
    "kernel/random/boot_id=$(<boot_id)"; do
    file=run/sysctl/${setting%=*}
    mkdir -p "${file%/*}"
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "proc/sys/${setting%=*}"
  done
  # A user namespace may mount procfs only if the node has one with nothing covered.
  mount --mkdir -t proc proc run/proc

  pivot_root . mnt
  cd /
  umount --lazy /mnt
  mount --make-rshared / # for Bidirectional volumes; nothing reaches the host
}

boot_worker() {
  local n=$1
  # shellcheck disable=SC2034 # for supervise
  LOG_DIR=/var/log RUN_DIR=/run
  exec 3<&-
  connect_worker "$n"
  mount --bind "$STATE/node$n" "$STATE/node$n"
  cd "$STATE/node$n" || exit
  [[ ! -e disk.img ]] || mount -o loop disk.img var/lib
  enter_worker_root

  PATH=/opt/bin:$PATH supervise containerd containerd
  wait_for 60 containerd test -S /run/containerd/containerd.sock
  supervise kubelet kubelet --config /etc/kubernetes/kubelet.yaml \
    --config-dir /etc/kubernetes/kubelet.d \
    --kubeconfig /etc/kubernetes/kubelet.conf --node-ip "$(node_ip "$n")"
  supervise kube-proxy kube-proxy --config /etc/kubernetes/kube-proxy.yaml
  touch /booted
}

# Whether the node is Ready since its current boot, has no readiness taint, and routes Services.
worker_is_ready() {
  kubectl get node "node$1" -o json | jq -e --arg boot "$(<"$STATE/node$1/boot_id")" '
    .status.nodeInfo.bootID == $boot
    and any(.status.conditions[]; .type == "Ready" and .status == "True")
    and all(.spec.taints[]?; .key | test("kubernetes.io/(not-ready|unreachable)$") | not)' &&
    on_node "$1" nft list map ip kube-proxy service-ips | grep -F "$API_SERVICE_IP"
}

ensure_worker() {
  local n=$1 image
  if ! is_running "$n"; then
    [[ -e $STATE/node$n/etc/kubernetes/kube-proxy.yaml ]] || create_worker "$n"
    start_node "$n"
    for image in "$STATE"/images/*.tar; do import_image "$image" "$n"; done
  fi
  wait_for 300 "node $n" worker_is_ready "$n"
}
