#!/bin/sh
# Sets two instances up in the container. The first has a tap, an AF_XDP uplink, the block
# device $1, and an image of another user's in a home folder.
set -eu

ip tuntap add tap0 mode tap
ip link add card0 type veth peer name cable0
for device in tap0 card0 cable0; do ip link set $device up; done
install -d -m 700 -o nobody /home/tenant
truncate -s 4M /home/tenant/a.raw /var/tmp/b.raw
chown nobody /home/tenant/a.raw

cat >/etc/skvm/skvm.toml <<END
socket_group = "nogroup"
[cores]
min = 1
max = 1
[[switch]]
name = "default"
uplink = "card0"
uplink_type = "xdp"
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
