#!/usr/bin/env bash
# vm.sh SUITE DIRECTORY [QEMU_ARGS...]: boots the kernel of a Debian release under qemu, until the
# machine powers off. Its console is standard output.
#
# The machine's disk starts as a copy of DIRECTORY, and systemd starts the unit `test.target` from its
# etc/systemd/system. This machine's /usr, checkout and tool cache appear there, read-only. There is no
# network, unless QEMU_ARGS add one. With no DIRECTORY, this only downloads what it needs.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/../../scripts/env.sh"
# shellcheck source=scripts/install.sh
source "$ROOT/scripts/install.sh"

readonly SUITE=$1
KERNEL=$WARMSET_CACHE/kernel-$SUITE-$(digest "$ROOT/tools/vm/init.sh")
readonly KERNEL

# Leaves vmlinuz, the modules in lib/modules, and an initrd that can mount the machine's disks.
unpack_kernel() (
  log "unpacking the kernel of Debian $SUITE"
  mmdebstrap --quiet --variant=extract --include=linux-image-amd64 "$SUITE" "$KERNEL" \
    "deb http://deb.debian.org/debian $SUITE main"
  cd "$KERNEL"
  mv boot/vmlinuz-* vmlinuz
  version=$(ls lib/modules)
  depmod --basedir . "$version"
  install -D /bin/busybox initrd.d/bin/busybox
  install "$ROOT/tools/vm/init.sh" initrd.d/init
  modprobe --dirname . --set-version "$version" --all --show-depends \
    virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 overlay |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
    cp "$module" initrd.d
    basename "$module" >>initrd.d/modules
  done
  (cd initrd.d && find . | cpio --quiet --create --format=newc) >initrd
)

install_debian emulation
once "$KERNEL" unpack_kernel
(($# > 1)) || exit 0
readonly DIRECTORY=$2
shift 2

mkdir -p "$DIRECTORY"/{dev,proc,root,run,sys,usr,var/log,.usr/{upper/lib/modules,work}}
install -d -m 1777 "$DIRECTORY/tmp"
for name in bin sbin lib lib64; do ln -sfn "usr/$name" "$DIRECTORY/$name"; done
cp -an /etc/{alternatives,group,ld.so.cache,nsswitch.conf,os-release,passwd} "$DIRECTORY/etc"
[[ -e $DIRECTORY/etc/hosts ]] || echo "127.0.0.1 localhost" >"$DIRECTORY/etc/hosts"
[[ -e $DIRECTORY/etc/machine-id ]] || openssl rand -hex 16 >"$DIRECTORY/etc/machine-id"

shares=()
share() { # TAG SOURCE TARGET
  shares+=(-virtfs "local,mount_tag=$1,path=$2,security_model=none,readonly=on,multidevs=remap")
  mkdir -p "$DIRECTORY$3"
  echo "$1 $3" >>"$DIRECTORY/.shares"
}
share usr /usr /.usr/lower
share kernel "$KERNEL/lib/modules" /.usr/modules
share checkout "$ROOT" "$ROOT"
share tools "$WARMSET_CACHE" "$WARMSET_CACHE"
mkfs.ext4 -q -d "$DIRECTORY" "$DIRECTORY.img" 16G >/dev/null

accelerator=(-accel tcg -cpu Westmere)
if grep -qwE 'vmx|svm' /proc/cpuinfo && [[ -w /dev/kvm ]]; then accelerator=(-accel kvm -cpu host); fi
exec qemu-system-x86_64 "${accelerator[@]}" -smp 2 -m 4G -nodefaults -display none -no-reboot \
  -serial stdio -kernel "$KERNEL/vmlinuz" -initrd "$KERNEL/initrd" \
  -append "console=ttyS0 quiet panic=-1 mitigations=off net.ifnames=0 systemd.unit=test.target" \
  -drive "file=$DIRECTORY.img,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
  "${shares[@]}" "$@"
