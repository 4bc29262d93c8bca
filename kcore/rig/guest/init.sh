#!/bin/sh
# A guest's first process: drivers, an address, a web server, and a shell on the console.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
# This fails on stock KVM, where no buffer needs sharing.
insmod /kcore_guest.ko 2>/dev/null
while read -r module; do insmod "$module"; done </modules/order
ip link set lo up
ip address add "${address:?}/24" dev eth0
ip link set eth0 up
httpd -h /tmp
stty -echo
echo ready
while read -r line; do
    eval "$line"
    echo "status $?"
done
