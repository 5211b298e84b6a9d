# shellcheck shell=bash
# A cgroup and a cgroup namespace for each node, so that kubelets do not collide on /kubepods.
#
# $CGROUP_LIST has a line "CONTROLLERS DIRECTORY" for each v1 hierarchy, or on cgroup v2 the one
# line "unified DIRECTORY". Node N's namespace is rooted at DIRECTORY/nodeN.

host_is_unified() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

plan_cgroups() {
  local name controllers path
  name=warmset-cluster-$(cksum <<<"$STATE" | cut -d' ' -f1)
  # On v2 a cgroup that has processes cannot pass controllers down, which rules out the caller's.
  if host_is_unified; then
    echo "unified /sys/fs/cgroup/$name"
    return
  fi
  # Nest below the caller's cgroups, so that the caller's limits apply to the cluster too.
  while IFS=: read -r _ controllers path; do
    [[ -n $controllers && -d /sys/fs/cgroup/${controllers#name=} ]] || continue
    echo "$controllers /sys/fs/cgroup/${controllers#name=}${path%/}/$name"
  done </proc/self/cgroup
}

# delegate DIRECTORY: offers a v2 cgroup's children the controllers that a kubelet uses.
delegate() {
  local controller
  for controller in cpu cpuset io memory pids; do
    grep -qw "$controller" "$1/cgroup.controllers" || continue
    echo "+$controller" >"$1/cgroup.subtree_control" ||
      die "cannot enable the $controller controller below $1, as happens inside a container"
  done
}

# join_cgroup_root N: creates node N's cgroups, and moves the calling (sub)shell to their top.
join_cgroup_root() {
  local controllers base dir
  while read -r controllers base; do
    for dir in "$base" "$base/node$1"; do
      mkdir -p "$dir"
      case $controllers in
        unified) delegate "${dir%/*}" ;;
        cpuset) # a new cpuset has no CPUs, so no process can join it
          cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
          cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
          ;;
      esac
    done
    echo "$BASHPID" >"$dir/cgroup.procs"
  done <"$CGROUP_LIST"
}

# join_cgroups N: moves the calling (sub)shell to where node N's own processes live. On v2 that
# is a leaf, which leaves the top empty and so able to pass controllers to /kubepods.
join_cgroups() {
  local controllers base
  while read -r controllers base; do
    if [[ $controllers == unified ]]; then
      mkdir -p "$base/node$1/init"
      echo "$BASHPID" >"$base/node$1/init/cgroup.procs"
      delegate "$base/node$1"
    else
      echo "$BASHPID" >"$base/node$1/cgroup.procs"
    fi
  done <"$CGROUP_LIST"
}

# mount_cgroups DIRECTORY: in a node's namespace, these mounts show its own cgroup as the root.
mount_cgroups() {
  local controllers
  if host_is_unified; then
    mount -t cgroup2 cgroup2 "$1"
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs "$1"
  while read -r controllers _; do
    mkdir "$1/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$1/${controllers#name=}"
  done <"$CGROUP_LIST"
}

# remove_cgroups SUBDIRECTORY: fails while a process is left in one of them.
remove_cgroups() {
  local base
  while read -r _ base; do
    [[ ! -d $base/$1 ]] || find "$base/$1" -depth -type d -delete || return
  done <"$CGROUP_LIST"
}
