# shellcheck shell=bash
# Addresses, paths and helpers that every part of cluster.sh uses.
# shellcheck disable=SC2034 # the other parts use these names

STATE=$(realpath -m "${CLUSTER_DIR:?names the state directory}")
TOOLS=$(realpath -m "${WARMSET_PROGRAMS:?is set by ./dev}")
readonly STATE TOOLS
readonly CGROUP_LIST=$STATE/cgroups # also marks the directory as a cluster's
API_PORT=$(cat "$STATE/port" 2>/dev/null || true)

# These addresses exist only inside the cluster's namespaces, and none of those
# has a default route.
readonly CLUSTER_NET=10.200.0.0/14 # covers the node, pod and Service ranges
readonly BRIDGE_IP=10.200.0.1      # the control plane: API server and DNS
readonly POD_NET=10.201.0.0/16
readonly SERVICE_NET=10.202.0.0/16
readonly API_SERVICE_IP=10.202.0.1
readonly MAX_NODES=9
node_ip() { echo "10.200.0.$((10 + $1))"; }
pod_net() { echo "10.201.$1.0/24"; }

readonly PAUSE_IMAGE=localhost/pause:local
# Debian's busybox also stands in for the image that manifests/ names, so that they run as written.
readonly BUSYBOX_IMAGES="localhost/busybox:local docker.io/library/busybox:1.37"
readonly CLEAN_ENV=("PATH=$TOOLS/bin:/usr/sbin:/usr/bin:/sbin:/bin" HOME=/root)

log() { echo "cluster: $*" >&2; }
die() {
  log "$*"
  exit 1
}

kubectl() {
  "$TOOLS/bin/kubectl" --kubeconfig "$STATE/kubeconfig" --cache-dir "$STATE/kubectl-cache" "$@"
}

# wait_for SECONDS WHAT CMD...
wait_for() {
  local deadline=$((SECONDS + $1)) what=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $what; see $STATE/node*/var/log"
    sleep 0.25
  done
}

# in_parallel "N..." CMD...: runs "CMD... N" for each N at once; fails if one of them does.
in_parallel() {
  local numbers=$1 n pid pids=() status=0
  shift
  for n in $numbers; do
    "$@" "$n" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
  return "$status"
}

# supervise NAME CMD...: keeps CMD running, as a service manager does.
# Its log is $LOG_DIR/NAME.log and its process id is in $RUN_DIR/NAME.pid.
supervise() {
  local name=$1
  shift
  while :; do
    "$@" &
    echo $! >"$RUN_DIR/$name.pid"
    wait $! || true
    sleep 1
  done >>"$LOG_DIR/$name.log" 2>&1 &
}
