# shellcheck shell=sh source-path=SCRIPTDIR
# Guests that may only move: the probe within this machine, and Linux to the one that runs arrive.sh.
. /steps.sh

SALT_AT=40

ask_to_move() {
    kill -USR2 "$(cat "$1.pid")"
}

ends_well() {
    wait "$(cat "$1.pid")"
}

end() {
    kill "$(cat "$1.pid")"
    ends_well "$1" 2>/dev/null || true
}

limit_memory() {
    /share/tools/lib/ld-linux-aarch64.so.1 --library-path /share/tools/lib \
        /share/tools/bin/prlimit --pid "$(cat "$1.pid")" "--as=$2:"
}

# deliver_spoilt OFFSET: the probe's move reaches its destination with that byte changed.
deliver_spoilt() {
    cp small/probe spoilt
    spoil spoilt "$1"
    mv spoilt probe
}

check "a guest that may only move is not offered snapshots" rejected 'use --move-to' --snapshot never /share/mover.img

# The probe is small, so the mishaps are its.
mkdir small
mount -t tmpfs -o size=16k small small
start 3 --move-to small/probe /share/probe-move.img
start 4 --move-from probe
await 4 waiting
ask_to_move 3
check "with no ticket, a guest stays" await 3 'no ticket'
kill -USR1 "$(cat 3.pid)"
check "asked for a snapshot, its VMM names the signal that moves it" await 3 SIGUSR2
cp probe.ticket small
mkdir small/probe
ask_to_move 3
check "a full disk holds a move up" await 3 'No space'
mount -o remount,size=16m small
check "so does a name that it cannot take" await 3 'Is a directory'
rmdir small/probe
check "and it ends once both are mended" ends_well 3
deliver_spoilt $SALT_AT
check "its destination waits out a damaged salt" await 4 'first page'
limit_memory 4 1
head -c 10000 small/probe >probe
check "and a lack of memory" await 4 'not enough memory'
limit_memory 4 unlimited
check "and a file that is cut short" await 4 'cut short'
deliver_spoilt 10000
check "and a damaged record" await 4 'record 1'
cp small/probe probe
check "and takes the whole one" await 4 'moved from'
end 4
# These two stop at the VMM. hostile/move.c puts the same to the core.
check "the VMM says that a move is no snapshot" rejected 'not a snapshot' --restore probe
start 4 --move-from probe
check "and that an old move is not for a new ticket" await 4 'another ticket'
end 4
check "a ticket is withdrawn when its VMM ends" [ ! -e probe.ticket ]

start 1 --move-to /share/guest.moved /share/mover.img
check "a Linux guest boots" await 1 '^ready'
hides_a_secret 1
until [ -s /share/guest.moved.ticket ]; do sleep 0.2; done
ask_to_move 1
check "it leaves" ends_well 1
