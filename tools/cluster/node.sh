# shellcheck shell=bash
# Starting, entering and stopping nodes.
#
# A node is a set of namespaces held by its init process. Killing that process
# ends all of the node's processes, mounts and network devices.

# Prints "PID START_TIME", which identifies a process even if its PID is reused.
identity() {
  local stat
  read -ra stat <"/proc/$1/stat" && [[ ${stat[2]} != Z ]] && echo "${stat[0]} ${stat[21]}"
}

# node_pid N: prints the process id of node N's init; fails if it is not running.
node_pid() {
  local pid started
  read -r pid started <"$STATE/node$1.init" &&
    [[ $(identity "$pid") == "$pid $started" ]] && echo "$pid"
} 2>/dev/null

is_running() { node_pid "$1" >/dev/null; }

running_workers() {
  local n
  for ((n = 1; n <= MAX_NODES; n++)); do
    if is_running "$n"; then echo "$n"; fi
  done
}

# on_node N CMD...
on_node() {
  local n=$1 pid
  shift
  pid=$(node_pid "$n") || die "node $n is not running"
  (
    join_cgroups "$n"
    if ((n == 0)); then # the caller's files, directory and environment
      PATH=$TOOLS/bin:$PATH KUBECONFIG=$STATE/kubeconfig \
        exec nsenter --target "$pid" --all --wd="$PWD" "$@"
    fi
    exec nsenter --target "$pid" --all env -i "${CLEAN_ENV[@]}" "$@"
  )
}

start_node() {
  local n=$1
  stop_node "$n"
  mkdir -p "$STATE/node$n"/{run,var/log}
  cat /proc/sys/kernel/random/uuid >"$STATE/node$n/boot_id"
  (
    join_cgroup_root "$n"
    # Descriptor 3 lets the control plane open its one port on the host's loopback.
    exec setsid env -i "${CLEAN_ENV[@]}" CLUSTER_DIR="$STATE" WARMSET_PROGRAMS="$TOOLS" \
      unshare --cgroup bash "$SELF" _launch "$n" \
      3</proc/self/ns/net </dev/null >>"$STATE/node$n/var/log/init.log" 2>&1
  ) &
  wait_for 60 "node $n to boot" test -e "$STATE/node$n/booted"
}

stop_node() {
  local n=$1 pid
  if pid=$(node_pid "$n"); then kill -KILL "$pid"; fi
  wait_for 60 "node $n to stop" remove_cgroups "node$n"
  rm -f "$STATE/node$n.init" "$STATE/node$n/booted"
}

# Runs in node N's new cgroup namespace, and makes the other namespaces.
launch_node() {
  join_cgroups "$1"
  exec unshare --net --mount --uts --ipc --pid --fork bash "$SELF" _init "$1"
}

# Process 1 of node N's new namespaces.
init_node() {
  local n=$1
  (($$ == 1)) || die "_init is internal"
  identity self >"$STATE/node$n.init" # /proc is still the host's, and so is this id
  hostname "node$n"
  ip link set lo up
  if ((n == 0)); then boot_control_plane; else boot_worker "$n"; fi
  exec catatonit -P 3<&-
}

# add_pod_routes N: routes from node N to the pods of every other node.
add_pod_routes() {
  local peer
  for ((peer = 1; peer <= MAX_NODES; peer++)); do
    ((peer == $1)) || ip route add "$(pod_net "$peer")" via "$(node_ip "$peer")"
  done
}
