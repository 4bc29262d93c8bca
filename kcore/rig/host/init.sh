#!/bin/sh
# The host's first process. The kernel sets $mode and $script from its command line.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
while read -r module; do insmod "$module"; done </modules/order
mount -t 9p -o trans=virtio,msize=512000 share /share
[ "${mode:?}" != kcore ] || insmod /kserv.ko
if cd /tmp && sh -eu "/${script:?}.sh"; then
    echo passed
    poweroff -f
fi
# The core keeps the machine on while a VM is left, so run.sh ends it at this word.
echo abandoned
