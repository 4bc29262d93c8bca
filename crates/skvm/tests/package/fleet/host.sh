#!/bin/sh
# Makes the container a host that Ansible can reach. /root/ssh has an sshd and the keys.
set -eu

# This machine's sources and manual pages would only make apt slow.
rm -rf /var/lib/apt/lists/* /etc/apt/sources.list /etc/apt/sources.list.d/* /var/lib/man-db/auto-update
truncate -s 4M /var/tmp/root.raw /var/tmp/data.raw
echo 0 >/run/count

getent passwd sshd >/dev/null || useradd --system sshd
mkdir -p /run/sshd
chmod 600 /root/ssh/host_key
systemd-run --quiet --unit sshd /root/ssh/sshd -D -f /dev/null -h /root/ssh/host_key \
    -o 'ListenAddress 127.0.0.1' -o 'AuthorizedKeysFile /root/ssh/user_key.pub' -o 'StrictModes no' \
    -o 'Subsystem sftp internal-sftp'
timeout 30 sh -c 'until [ -s /run/sshd.pid ]; do sleep 0.02; done'
