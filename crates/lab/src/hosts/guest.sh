#!/bin/busybox sh
# shellcheck shell=dash
# In a guest: starts the lab's shell on the files of the machine below. They are shared read-only,
# and what the guest writes stays in its memory.
set -e

mkdir -p /below /changes /host
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 root /below
mount -t tmpfs -o size=90% changes /changes
mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/below,upperdir=/changes/files,workdir=/changes/work root /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t debugfs debug /host/sys/kernel/debug || :
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mkdir -p /dev/shm /dev/pts /host/run/lab
mount -t tmpfs shm /host/dev/shm
mount -t devpts pts /host/dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

set -- /dev/vport*
SKVM_LAB_TMP=/run/lab setsid chroot /host /bin/sh <>"$1" >&0 2>/dev/console &
