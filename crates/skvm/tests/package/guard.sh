#!/bin/sh
# Starts a stand-in VM that floods, as a service of its own, and the guard's unit.
set -eu

echo 0 >/run/count
systemd-run --quiet --unit flooder sh -c 'mkfifo /run/rate; exec skvm guard tenant /run/count 0<>/run/rate'
until [ -p /run/rate ]; do sleep 0.05; done
cat >>/etc/skvm/skvm.toml <<END
[[vm]]
name = "flooder"
pid = $(systemctl show -P MainPID flooder)
[[guard.function]]
name = "vf0"
vm = "flooder"
counter.file = "/run/count"
END
systemctl start skvm-guard
test -e /run/skvm/guard/status.json
echo 4200000 >/run/rate
