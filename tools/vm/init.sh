#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the initrd of vm.sh: mounts the disk and the shared directories, and starts systemd.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /disk
mount -t devtmpfs dev /dev
while read -r module; do insmod "/$module" || true; done </modules
until [ -e /dev/vda ]; do sleep 0.1; done
mount -t ext4 /dev/vda /disk
while read -r tag target; do
  mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$tag" "/disk$target"
done </disk/.shares
# The overlay adds the directory on which the modules are mounted.
mount -t overlay -o lowerdir=/disk/.usr/lower,upperdir=/disk/.usr/upper,workdir=/disk/.usr/work \
  overlay /disk/usr
mount --bind /disk/.usr/modules /disk/usr/lib/modules
exec switch_root /disk /usr/lib/systemd/systemd
