#!/bin/sh
# Boots this machine's own systemd in a container, on a copy of its root that vanishes with it.
# $1 is an empty folder, and the rest are options for systemd-nspawn.
# Run it under `unshare --mount --cgroup`.
set -eu
folder=$1
shift

mount -t tmpfs scratch "$folder"
cd "$folder"
mkdir changes work root
mount -t overlay -o lowerdir=/,upperdir=changes,workdir=work copy root
# None of this machine's services, disks or skvm config, and no rule of an image against services.
rm -rf root/etc/systemd/system root/etc/skvm root/etc/fstab root/usr/sbin/policy-rc.d
mkdir root/etc/systemd/system
systemd-id128 new >root/etc/machine-id

# It gets a cgroup below ours, in version 2 even if the machine mixes both.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs run /run
own=/sys/fs/cgroup/skvm-test-$$
mkdir "$own"
trap 'find "$own" -depth -type d -delete' EXIT
calls='@memlock bpf seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self'
# shellcheck disable=SC2016 # for the inner shell
sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$own" \
    systemd-nspawn --quiet --directory root --machine skvm-test --register=no --keep-unit \
    --private-network --link-journal=no --console=passive --kill-signal=SIGKILL \
    --capability=CAP_BPF,CAP_IPC_LOCK --system-call-filter="$calls" "$@" \
    --boot systemd.unit=basic.target &
nspawn=$!

# Says which process is systemd, and ends it when standard input closes.
systemd=
until [ -S "/proc/$systemd/root/run/systemd/private" ] && [ -n "$systemd" ]; do
    kill -0 $nspawn
    sleep 0.05
    systemd=$(head -n 1 "$own/payload/init.scope/cgroup.procs" 2>/dev/null || true)
done
echo "$systemd"
cat >/dev/null
kill -KILL "$systemd"
wait $nspawn || true
