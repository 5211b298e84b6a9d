#!/usr/bin/env bash
# with-binfmt.sh CMD...: runs CMD where arm64 programs can be executed, as building their image needs.
#
# qemu is registered for them only in CMD's own user namespace, which needs Linux 6.7.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

if [[ ${1:-} == _inside ]]; then
  shift
  until [[ -n $(</proc/self/gid_map) ]]; do sleep 0.05; done
  # Only a new program gets the capabilities that the mapping grants.
  exec bash -ec 'mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
    cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
    exec "$@"' bash "$@"
fi

install_debian emulation
export container=lxc # Tells debootstrap that it cannot make device nodes.
unshare --user --mount "$0" _inside "$@" &
until [[ $(readlink /proc/$!/ns/user) != "$(readlink /proc/self/ns/user)" ]]; do sleep 0.05; done
echo "0 0 65536" | tee /proc/$!/uid_map >/dev/null
echo "0 0 65536" | tee /proc/$!/gid_map >/dev/null
wait $!
