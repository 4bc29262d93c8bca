# shellcheck shell=sh
# What the host's scripts are written in. Guests are numbered, and guest N is at 10.0.N.2.

ok() {
    echo "ok $(cut -d' ' -f1 /proc/uptime)s: $*"
}

fail() {
    echo "FAILED: $*"
    tail -n 30 ./*.log
    exit 1
}

# check DESCRIPTION COMMAND...
check() {
    what=$1
    shift
    "$@" || fail "$what"
    ok "$what"
}

# start N VMM-ARGUMENT...
start() {
    n=$1
    shift
    if [ ! -e "$n.in" ]; then
        mkfifo "$n.in"
        tunctl -t "tap$n" >/dev/null
        ip address add "10.0.$n.1/24" dev "tap$n"
        ip link set "tap$n" address "02:00:00:00:01:0$n" up
    fi
    [ -e "/share/$n.disk" ] || truncate -s 24M "/share/$n.disk"
    : >"$n.log"
    /kcore-vmm --disk "/share/$n.disk" --tap "tap$n" --mac "02:00:00:00:00:0$n" "$@" <>"$n.in" >>"$n.log" 2>&1 &
    echo $! >"$n.pid"
}

# await N PATTERN: fails if the guest ends first.
await() {
    until grep -q "$2" "$1.log"; do
        kill -0 "$(cat "$1.pid")" 2>/dev/null || return 1
        sleep 0.2
    done
}

# inside N COMMAND: runs it on the guest's console, and leaves its output in N.log.
inside() {
    : >"$1.log"
    echo "$2" >"$1.in"
    await "$1" '^status' && grep -q '^status 0' "$1.log"
}

stop() {
    echo 'poweroff -f' >"$1.in"
    wait "$(cat "$1.pid")"
}

uses_its_disk() {
    inside "$1" 'head -c 1048576 /dev/urandom >/tmp/data && dd if=/tmp/data of=/dev/vda conv=fsync bs=64k' &&
        inside "$1" 'echo 3 >/proc/sys/vm/drop_caches; head -c 1048576 /dev/vda | cmp - /tmp/data'
}

# What it serves must be what it last wrote to its disk.
uses_its_network() {
    wget -q -O fetched "http://10.0.$1.2/data" && head -c 1048576 "/share/$1.disk" | cmp - fetched
}

# The secret is put together in the guest, so the host never holds it.
# shellcheck disable=SC2016
SECRET='yes "$(echo terces-tseug-eht | rev | cut -c2-)" | head -c 1048576'

hides_a_secret() {
    inside "$1" "$SECRET >/tmp/secret"
}

still_has_its_secret() {
    inside "$1" "$SECRET | cmp - /tmp/secret"
}

DISK_KEY=/sys/module/kcore_guest/parameters/disk_key

# The key itself stays off the console.
disk_key_digest() {
    inside "$1" "[ \$(wc -c <$DISK_KEY) = 49 ] && sha256sum $DISK_KEY" && grep disk_key "$1.log"
}

# This is how a debugger reads it.
vmm_memory_is_unreadable() {
    pid=$(cat "$1.pid")
    at=$(awk -F- '/kserv/ { print $1; exit }' "/proc/$pid/maps")
    dd if="/proc/$pid/mem" bs=4096 skip=$((0x$at / 4096 + 512)) count=1 2>&1 >/dev/null | grep -q 'Input/output error'
}

# The share's file system would hand the buffer to the host's own device.
ungranted_buffer_ends_only_its_guest() {
    head -c 65536 /dev/zero >/share/unshared.disk
    status=0
    timeout 120 /kcore-vmm --disk /share/unshared.disk /share/unshared.img </dev/null 2>unshared.log || status=$?
    [ "$status" = 3 ] && grep -q 'has not granted' unshared.log && ls /share >/dev/null
}

# The module reports through the kernel's log, and stays loaded only if every attack failed.
resists() {
    attack=$1
    shift
    insmod /hostile.ko "attack=$attack" "$@" && rmmod hostile
}

# rejected MESSAGE VMM-ARGUMENT...
rejected() {
    message=$1
    shift
    status=0
    timeout 120 /kcore-vmm "$@" </dev/null >rejected.log 2>&1 || status=$?
    [ "$status" = 2 ] && grep -q "$message" rejected.log
}

# Adds one to the byte of FILE at OFFSET.
spoil() {
    dd if="$1" bs=1 skip="$2" count=1 2>/dev/null | tr '\000-\377' '\001-\377\000' |
        dd of="$1" bs=1 seek="$2" conv=notrunc 2>/dev/null
}

attack_the_probe() {
    check "no exit leaks a register, the host changes none, and a grant ends when revoked" resists registers
    check "a host device reaches no guest memory" resists dma
    check "no changed, stale, moved or missing record is imported" resists export
    check "a guest that may only move is never forked, rolled back or thawed" resists move
    check "no changed image boots" resists boot
    check "an image of another signer does not boot" rejected signature /share/stranger.img
}
