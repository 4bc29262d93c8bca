# shellcheck shell=sh source-path=SCRIPTDIR
# Guests that may only move, from one VMM to another on this machine.
. /steps.sh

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

rm -f /share/*.disk /share/*.moved*
check "a guest that may only move is not offered snapshots" rejected 'use --move-to' --snapshot never /share/mover.img

# The probe is small, so the mishaps are its.
mkdir small
mount -t tmpfs -o size=16k small small
start 3 --move-to small/probe /share/probe-move.img
start 4 --move-from probe
await 4 waiting
ask_to_move 3
check "with no ticket, a guest stays" await 3 'no ticket'
cp probe.ticket small
ask_to_move 3
check "a full disk holds a move up" await 3 'No space'
mount -o remount,size=1m small
check "and it ends once there is room" ends_well 3
head -c 10000 small/probe >probe
check "its destination waits out a file that is cut short" await 4 'cut short'
cp small/probe spoilt
spoil spoilt 10000
mv spoilt probe
check "and one that is damaged" await 4 'record 1'
cp small/probe probe
check "and takes the whole one" await 4 'moved from'
end 4
check "the move does not restore as a snapshot" rejected 'not a snapshot' --restore probe
start 4 --move-from probe
check "nor does it arrive twice" await 4 'another ticket'
end 4
check "a ticket is withdrawn when its VMM ends" [ ! -e probe.ticket ]

start 1 --move-to /share/guest.moved /share/mover.img
ln -s 1.disk /share/2.disk
start 2 --move-from /share/guest.moved
check "a Linux guest boots" await 1 '^ready'
hides_a_secret 1
ask_to_move 1
check "it leaves" ends_well 1
check "it arrives" await 2 'moved from'
check "it has its secret" still_has_its_secret 2
check "it uses its disk" uses_its_disk 2
check "it powers off" stop 2
