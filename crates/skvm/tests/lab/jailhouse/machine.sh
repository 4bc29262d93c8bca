#!/bin/sh
# machine.sh COMMAND...: runs it where Jailhouse seems to be installed. It needs a mount namespace of its own.
set -eu

mkdir -p "$BENCH/devices"
mount --rbind /sys/devices "$BENCH/devices"
mount -t tmpfs devices /sys/devices
for device in "$BENCH"/devices/*; do
    mkdir "/sys/devices/${device##*/}"
    mount --rbind "$device" "/sys/devices/${device##*/}"
done
ln -s "$BENCH" /sys/devices/jailhouse
PATH=$BENCH:$PATH exec "$@"
