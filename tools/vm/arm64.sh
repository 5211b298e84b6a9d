#!/usr/bin/env bash
# arm64.sh [--online DIRECTORY] CMD...: runs CMD in the checkout, on an emulated arm64 machine with
# 64 KiB pages, and exits with its status.
#
# The machine has busybox, openssl, the libraries of $WARMSET_SYSROOT, an empty ext4 disk at /tmp,
# and no network but loopback. The checkout is read-only. With --online, the machine also has this
# one's network, to install packages, and may write to DIRECTORY.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

readonly CONFIG=$ROOT/tools/vm/arm64.config
KERNEL=$WARMSET_CACHE/kernel-arm64-$(digest "$CONFIG")
readonly KERNEL PROGRAMS=$WARMSET_CACHE/vm-programs-arm64

# Debian builds no arm64 kernel with 64 KiB pages.
# shellcheck disable=SC2317 # `once` calls it.
compile_kernel() (
  log "compiling Linux for arm64, which takes about 15 minutes of one core, once"
  cd "$SCRATCH"
  tar -xf /usr/src/linux-source-6.1.tar.xz
  cd linux-source-6.1
  export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
  make -s allnoconfig KCONFIG_ALLCONFIG="$CONFIG"
  if grep ^CONFIG "$CONFIG" | grep -vxFf .config; then die "the kernel refuses those options"; fi
  make -s -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" Image
  cp arch/arm64/boot/Image "$KERNEL"
)

SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
install_debian arm64
install_arm64_sysroot
once "$KERNEL" compile_kernel
once "$PROGRAMS" mmdebstrap --quiet --variant=extract --architectures=arm64 \
  --include=busybox-static,openssl bookworm "$PROGRAMS"

root=$SCRATCH/root
mkdir -p "$root"/{dev,etc,proc,root,sys,tmp}
install -Dt "$root/bin" "$PROGRAMS"/{bin/busybox,usr/bin/openssl}
cp "$PROGRAMS/etc/ssl/openssl.cnf" /etc/{group,passwd} "$root/etc"
install "$ROOT/tools/vm/arm64_init.sh" "$root/init"
ln -s sysroot/lib sysroot/usr "$root"
echo "127.0.0.1 localhost" >"$root/etc/hosts"

devices=()
share() { # TAG SOURCE TARGET READ_ONLY
  devices+=(-fsdev "local,id=$1,path=$2,security_model=none,readonly=$4,multidevs=remap")
  devices+=(-device "virtio-9p-device,fsdev=$1,mount_tag=$1")
  echo "$1 $3" >>"$root/shares"
}
share sysroot "$WARMSET_SYSROOT" /sysroot on
share checkout "$ROOT" "$ROOT" on
if [[ $1 == --online ]]; then
  share work "$2" "$2" off
  devices+=(-netdev "user,id=net,ipv6=off" -device "virtio-net-device,netdev=net")
  shift 2
fi

echo "date -s @$EPOCHSECONDS >/dev/null && cd ${ROOT@Q} && ${*@Q}" >"$root/command"
(cd "$root" && find . | cpio --quiet --create --format=newc) >"$SCRATCH/initrd"
mkfs.ext4 -q "$SCRATCH/disk" 16G >/dev/null
truncate --size=512 "$SCRATCH/status"

# The kernel names these from the last to the first.
for name in status disk; do
  devices+=(-drive "id=$name,file=$SCRATCH/$name,format=raw,if=none,cache=unsafe")
  devices+=(-device "virtio-blk-device,drive=$name")
done
qemu-system-aarch64 -machine virt -cpu neoverse-n1 -smp 2 -m 4G -nodefaults -display none -no-reboot \
  -serial stdio -kernel "$KERNEL" -initrd "$SCRATCH/initrd" -append "console=ttyAMA0 quiet panic=-1" \
  "${devices[@]}" </dev/null
read -r status <"$SCRATCH/status" || die "the machine stopped before the command ended"
exit "$status"
