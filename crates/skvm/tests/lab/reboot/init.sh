#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a machine to be rebooted. It has a /boot of its own, and borrows the other
# files of the machine below, read-only. /settings names the test's folder, skvm and sshd.
set -e
/bin/busybox mkdir -p /dev /proc /sys /below /changes /host
/bin/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
for module in /modules/*.ko; do
    insmod "$module"
done
{ read -r folder && read -r skvm && read -r sshd; } </settings

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 root /below
mount -t tmpfs changes /changes
mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/below,upperdir=/changes/files,workdir=/changes/work root /host
mkdir -p /host/boot
mount -t ext4 /dev/vda1 /host/boot
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run

mkdir /host/run/sshd /host/run/bin
ln -s "$skvm" /host/run/bin/skvm
printf '#!/bin/sh\nsync\numount /boot\nbusybox reboot -f\n' >/host/run/bin/reboot
chmod +x /host/run/bin/reboot
printf 'root:*:0:0::/run:/bin/sh\nsshd:*:1:1::/run/sshd:/bin/false\n' >/host/run/passwd
mount --bind /host/run/passwd /host/etc/passwd
hostname machine
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
exec chroot /host "$sshd" -D -e -f /dev/null -h "$folder/host_key" -o 'StrictModes no' \
    -o "AuthorizedKeysFile $folder/user_key.pub" \
    -o "SetEnv PATH=/run/bin:$folder/grub/usr/bin:$folder/grub/usr/sbin:/usr/bin:/bin"
