#!/bin/sh
# In new network and mount namespaces: four machines with sshd, on a bridge that leads nowhere.
# Machine N is 192.0.2.N behind the port mN. All ends with standard input.
set -eu
PATH=$PATH:/usr/sbin:/sbin:${XDG_CACHE_HOME:-$HOME/.cache}/skvm

mount -t tmpfs run /run
mkdir /run/sshd
# An sshd that was only unpacked has no account.
{ cat /etc/passwd && echo sshd:x:65533:65534::/run/sshd:/bin/false; } >/run/passwd
mount --bind /run/passwd /etc/passwd
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo "192.0.2.* $(cat host_key.pub)" >known_hosts
ip link add switch up type bridge
ip address add 192.0.2.100/24 dev switch
# A session behind a cut cable would outlive its server.
trap 'for n in 1 2 3 4; do ip netns pids m$n; done | xargs -r kill -s KILL 2>/dev/null' EXIT
for n in 1 2 3 4; do
    ip netns add m$n
    ip link add m$n up master switch type veth peer name eth0 netns m$n
    ip -n m$n address add 192.0.2.$n/24 dev eth0
    ip -n m$n link set eth0 up
    ip -n m$n link set lo up
    ip netns exec m$n "$(command -v sshd)" -D -f /dev/null -h "$PWD/host_key" -E "$PWD/sshd.log" \
        -o "AuthorizedKeysFile $PWD/user_key.pub" -o 'StrictModes no' -o "PidFile $PWD/sshd$n.pid" \
        -o "SetEnv BENCH=$PWD SKVM_LAB_TMP=$PWD/hosts MACHINE=m$n" &
    until [ -e sshd$n.pid ]; do
        kill -0 $!
        sleep 0.02
    done
done
echo ready
read -r _
