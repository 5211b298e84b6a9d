#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the machine of arm64.sh: mounts the disk and the shared directories, and runs /command.
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root OPENSSL_CONF=/etc/openssl.cnf
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mkdir /dev/shm
mount -t tmpfs shm /dev/shm
mount -t ext4 /dev/vda /tmp
chmod 1777 /tmp
while read -r tag target; do
  mkdir -p "$target"
  mount -t 9p -o trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$tag" "$target"
done </shares
ip link set lo up
if [ -e /sys/class/net/eth0 ]; then # The addresses are those of qemu's user-mode network.
  ip address add 10.0.2.15/24 dev eth0
  ip link set eth0 up
  ip route add default via 10.0.2.2
  echo "nameserver 10.0.2.3" >/etc/resolv.conf
fi
sh /command </dev/null
echo $? >/dev/vdb
sync
poweroff -f
