#!/usr/bin/env bash
# A real multi-node Kubernetes cluster on one Linux machine, made of namespaces. It needs root, but
# no container engine and no image registry. docs/development.md describes it.
set -euo pipefail

usage() {
  cat >&2 <<'USAGE'
usage: CLUSTER_DIR=STATE_DIRECTORY ./dev run tools/cluster/cluster.sh COMMAND

  up NODES PORT       start the cluster, with its API server on 127.0.0.1:PORT
  kubectl ARGS...     run kubectl as the administrator
  load IMAGE.tar...   import image archives into every running node
  node-exec N CMD...  run CMD on node N (0 is the control plane)
  pid N               print the process id of node N's init; fail if it is off
  reboot N            cut node N's power and start it again
  add N [DISK_SIZE]   start one more node; standard input has additions to kubelet's configuration.
                      With a size, such as 4G, its /var/lib is a file system of its own.
                      The programs in $CONTAINERD_PROGRAMS, if that is set, replace Debian's.
  add-vm N SUITE IMAGE.tar...
                      start one more node under qemu, with the kernel of that Debian release
  remove N            stop node N, and delete it and its disk
  halt N              cut node N's power; reboot or up starts it again
  down                stop everything and delete the state directory
USAGE
  exit 2
}

SELF=$(realpath "${BASH_SOURCE[0]}")
readonly SELF
for part in common credentials images cgroups node control_plane worker vm_worker; do
  # shellcheck source=/dev/null
  source "${SELF%/*}/$part.sh"
done

check_number() { [[ $2 =~ ^[$1-$MAX_NODES]$ ]] || die "expected a number from $1 to $MAX_NODES"; }
check_up() { is_running 0 || die "no cluster is running in $STATE; ./dev up starts one"; }

install_packages() (
  # shellcheck source=/dev/null
  for script in env install; do source "${SELF%/*}/../../scripts/$script.sh"; done
  install_debian cluster
)

cmd_up() {
  local nodes=$1
  check_number 1 "$nodes"
  [[ -c /dev/fuse ]] || die "there is no /dev/fuse"
  unshare --net --mount --pid --fork true || die "this machine does not allow new namespaces"
  install_packages
  if ! is_running 0; then
    cmd_down
    API_PORT=$2
    if (: <"/dev/tcp/127.0.0.1/$API_PORT") 2>/dev/null; then
      die "port $API_PORT is taken"
    fi
    mkdir -p "$STATE"
    chmod 700 "$STATE"
    plan_cgroups >"$CGROUP_LIST"
    echo "$API_PORT" >"$STATE/port"
    create_credentials
    start_node 0
    create_images
  fi
  wait_for 300 "the API server" kubectl get --raw /readyz
  in_parallel "$(seq "$nodes")" ensure_worker
  wait_for 120 "the default service account" kubectl get serviceaccount default
  wait_for 120 "the CA bundle" kubectl get configmap kube-root-ca.crt
  wait_for 120 DNS on_node 1 getent ahostsv4 kubernetes.default.svc.cluster.local
  log "up in ${SECONDS}s"
}

cmd_load() {
  local image
  check_up
  for image; do
    [[ -f $image ]] || die "no such file: $image"
    in_parallel "$(running_workers)" import_image "$image"
  done
}

cmd_node_exec() {
  check_number 0 "$1"
  on_node "$@"
}

cmd_halt() {
  check_number 1 "$1"
  check_up
  [[ -d $STATE/node$1 ]] || die "there is no node $1"
  # Take the link down first. Otherwise the kernel would close the node's connections cleanly, which
  # a power cut does not.
  nsenter --net="/proc/$(node_pid 0)/ns/net" ip link set "node$1" down 2>/dev/null || true
  stop_node "$1"
}

cmd_reboot() {
  cmd_halt "$1"
  ensure_worker "$1"
}

cmd_add() {
  local root=$STATE/node$1
  check_number 1 "$1"
  check_up
  [[ ! -e $root ]] || die "there is a node $1 already"
  create_worker "$1"
  jq '. + {apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration"}' \
    >"$root/etc/kubernetes/kubelet.d/added.conf"
  [[ -z ${CONTAINERD_PROGRAMS:-} ]] || install -Dt "$root/opt/bin" "$CONTAINERD_PROGRAMS"/*
  (($# == 1)) || mkfs.ext4 -q -m 0 "$root/disk.img" "$2" >/dev/null
  ensure_worker "$1"
}

cmd_add_vm() {
  check_number 1 "$1"
  check_up
  [[ ! -e $STATE/node$1 ]] || die "there is a node $1 already"
  create_vm_worker "$1" "${@:3}"
  start_vm_worker "$1" "$2"
}

cmd_remove() {
  cmd_halt "$1"
  kubectl delete node "node$1" --ignore-not-found
  kubectl delete pods --all-namespaces --field-selector "spec.nodeName=node$1" --force 2>/dev/null
  rm -rf --one-file-system "$STATE/node$1"{,.img}
}

cmd_down() {
  local n
  if [[ ! -e $CGROUP_LIST ]]; then
    [[ -z $(ls -A "$STATE" 2>/dev/null) ]] || die "$STATE is not a cluster's state directory"
    return
  fi
  for ((n = MAX_NODES; n >= 0; n--)); do stop_node "$n"; done
  remove_cgroups ""
  rm -rf --one-file-system "$STATE"
}

main() {
  (($#)) || usage
  [[ $1 != down || -e $STATE ]] || return 0
  ((EUID == 0)) || die "a cluster needs root"
  [[ ! -e $STATE || -O $STATE ]] || die "$STATE belongs to another user"
  umask 022
  local command=$1
  shift
  case $command:$# in
    up:2) cmd_up "$@" ;;
    kubectl:*) check_up && kubectl "$@" ;;
    pid:1) node_pid "$1" ;;
    load:[1-9]*) cmd_load "$@" ;;
    node-exec:[01]) usage ;;
    node-exec:*) cmd_node_exec "$@" ;;
    reboot:1) cmd_reboot "$1" ;;
    add:[12]) cmd_add "$@" ;;
    add-vm:[01]) usage ;;
    add-vm:*) cmd_add_vm "$@" ;;
    remove:1) cmd_remove "$1" ;;
    halt:1) cmd_halt "$1" ;;
    down:0) cmd_down ;;
    _launch:1) launch_node "$1" ;;
    _init:1) init_node "$1" ;;
    *) usage ;;
  esac
}

main "$@"
