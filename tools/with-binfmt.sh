#!/usr/bin/env bash
# arm64.sh CMD...: runs CMD on a machine that can cross-build for arm64, and run the result.
#
# $WARMSET_SYSROOT has Debian's arm64 libraries. qemu runs arm64 programs. It is registered only in
# CMD's own user namespace, which needs Linux 6.7.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

export WARMSET_SYSROOT
WARMSET_SYSROOT=$WARMSET_CACHE/arm64-$(digest "$ROOT/tools/debian-build.txt")

create_sysroot() {
  local link
  log "unpacking Debian's arm64 libraries"
  mmdebstrap --quiet --variant=extract --architectures=arm64 \
    --include="$(grep -e '-dev$' "$ROOT/tools/debian-build.txt" | xargs) catch2 librapidcheck-dev libstdc++-12-dev" \
    bookworm "$WARMSET_SYSROOT"
  find "$WARMSET_SYSROOT" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$WARMSET_SYSROOT$(readlink "$link")" "$link"
  done
}

if [[ ${1:-} == _inside ]]; then
  shift
  until [[ -n $(</proc/self/gid_map) ]]; do sleep 0.05; done
  # Only a new program gets the capabilities that the mapping grants.
  exec bash -ec 'mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
    cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
    exec "$@"' bash "$@"
fi

install_debian build emulation
once "$WARMSET_SYSROOT" create_sysroot
# qemu takes memory for every page of address space, and LMDB reserves as much as it can get.
export QEMU_LD_PREFIX=$WARMSET_SYSROOT QEMU_RESERVED_VA=32G
export container=lxc # Tells debootstrap that it cannot make device nodes.
unshare --user --mount "$0" _inside "$@" &
until [[ $(readlink /proc/$!/ns/user) != "$(readlink /proc/self/ns/user)" ]]; do sleep 0.05; done
echo "0 0 65536" | tee /proc/$!/uid_map >/dev/null
echo "0 0 65536" | tee /proc/$!/gid_map >/dev/null
wait $!
