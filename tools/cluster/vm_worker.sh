# shellcheck shell=bash
# A node in a virtual machine, with systemd, cgroup v2 and a kernel of its own. It has no namespaces
# here but those of qemu, so `node-exec` and `load` do not reach it.

# write_unit ROOT NAME AFTER: the rest of its [Service] section is on standard input.
write_unit() {
  {
    printf '[Unit]\nDefaultDependencies=no\nAfter=%s\n[Service]\n' "$3"
    printf 'Environment=PATH=%s/bin:/usr/sbin:/usr/bin\n' "$TOOLS"
    printf 'StandardOutput=journal+console\n'
    cat
  } >"$1/etc/systemd/system/$2.service"
}

# create_vm_worker N IMAGE.tar...
create_vm_worker() {
  local n=$1 root=$STATE/node$1 peer
  shift
  create_worker "$n"
  mkdir -p "$root"/{etc/systemd/system,images}
  cp "$STATE"/images/*.tar "$@" "$root/images"
  echo "node$n" >"$root/etc/hostname"
  echo '  containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}' \
    >>"$root/etc/containerd/config.toml"
  sed -i 's/^cgroupDriver: .*/cgroupDriver: systemd/; /^protectKernelDefaults/d; /^maxOpenFiles/d' \
    "$root/etc/kubernetes/kubelet.yaml"

  {
    echo "modprobe -a virtio_net fuse br_netfilter"
    echo "ip link set lo up && ip link set eth0 up && ip address add $(node_ip "$n")/24 dev eth0"
    echo "ip route add $SERVICE_NET dev eth0"
    for ((peer = 1; peer <= MAX_NODES; peer++)); do
      ((peer == n)) || echo "ip route add $(pod_net "$peer") via $(node_ip "$peer")"
    done
    echo "echo 1 >/proc/sys/net/ipv4/ip_forward"
  } >"$root/network.sh"
  printf 'Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/bash -e /network.sh\n' |
    write_unit "$root" network systemd-journald.service
  printf 'Type=notify\nDelegate=yes\nKillMode=process\nTimeoutSec=0\nExecStart=/usr/bin/containerd --log-level warn\n' |
    write_unit "$root" containerd network.service
  # shellcheck disable=SC2016 # for the machine's shell
  echo 'for image in /images/*.tar; do ctr -n k8s.io images import --no-unpack "$image"; done' >"$root/import.sh"
  printf 'Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/bash -e /import.sh\n' |
    write_unit "$root" images containerd.service
  write_unit "$root" kubelet images.service <<UNIT
Restart=always
ExecStart=$TOOLS/bin/kubelet --config /etc/kubernetes/kubelet.yaml \
  --kubeconfig /etc/kubernetes/kubelet.conf --node-ip $(node_ip "$n")
UNIT
  echo "ExecStart=$TOOLS/bin/kube-proxy --config /etc/kubernetes/kube-proxy.yaml" |
    write_unit "$root" kube-proxy network.service
  printf '[Unit]\nWants=%s\n' "$(echo {systemd-journald,network,containerd,images,kubelet,kube-proxy}.service)" \
    >"$root/etc/systemd/system/test.target"
}

vm_worker_is_ready() {
  kubectl get node "node$1" -o json |
    jq -e 'any(.status.conditions[]; .type == "Ready" and .status == "True") and (.spec.taints | not)'
}

# start_vm_worker N SUITE: its console goes to the node's var/log/console.log.
start_vm_worker() {
  local n=$1 vm=${SELF%/*}/../vm/vm.sh control
  control=/proc/$(node_pid 0)/ns/net
  "$vm" "$2" # Downloads, which the cluster's network cannot do.
  nsenter --net="$control" ip link delete "node$n" 2>/dev/null || true
  nsenter --net="$control" ip tuntap add "node$n" mode tap
  nsenter --net="$control" ip link set "node$n" master br0 up
  mkdir -p "$STATE/node$n/var/log"
  setsid nsenter --net="$control" "$vm" "$2" "$STATE/node$n" \
    -netdev "tap,id=net,ifname=node$n,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=net,romfile=,mac=02:00:00:00:00:0$n" \
    </dev/null >"$STATE/node$n/var/log/console.log" 2>&1 &
  identity $! >"$STATE/node$n.init"
  wait_for 900 "node $n" vm_worker_is_ready "$n"
}
