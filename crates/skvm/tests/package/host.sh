#!/bin/sh
# Sets two instances up in the container. The first has a tap, the block device $1, and an image
# of another user's in a home folder.
set -eu

ip tuntap add tap0 mode tap
ip link set tap0 up
install -d -m 700 -o nobody /home/tenant
truncate -s 4M /home/tenant/a.raw /var/tmp/b.raw
chown nobody /home/tenant/a.raw

cat >/etc/skvm/skvm.toml <<END
socket_group = "nogroup"
[cores]
min = 1
max = 1
[[net]]
name = "nic"
mac = "52:54:00:00:00:01"
tap = "tap0"
weight = 1000
[[disk]]
name = "file"
path = "/home/tenant/a.raw"
[[disk]]
name = "block"
path = "$1"
END

cat >/etc/skvm/two.toml <<END
run_dir = "/run/skvm-two"
[metrics]
enabled = false
[[disk]]
name = "file"
path = "/var/tmp/b.raw"
END

systemctl enable --now skvm skvm@two
