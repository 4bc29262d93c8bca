# shellcheck shell=sh source-path=SCRIPTDIR
# Another machine with the same keys restores the guest that full.sh saved.
. /steps.sh

RECORD_BYTES=4128

# graft SNAPSHOT FROM TO: bad.saved is the start of the later snapshot, with one record replaced.
graft() {
    head -c $((4096 + 8 * RECORD_BYTES)) /share/later.saved >bad.saved
    dd if="/share/$1" of=bad.saved bs=32 count=129 skip=$((128 + $2 * 129)) seek=$((128 + $3 * 129)) \
        conv=notrunc 2>/dev/null
}

graft later.saved 3 3
check "a snapshot that is cut short does not run" rejected 'cut short' --restore bad.saved
spoil bad.saved $((4096 + 3 * RECORD_BYTES + 100))
check "a changed page is rejected" rejected 'record 3' --restore bad.saved
graft earlier.saved 3 3
check "a stale page is rejected" rejected 'record 3' --restore bad.saved
graft later.saved 4 3
check "a page out of order is rejected" rejected 'record 3' --restore bad.saved

start 1 --restore /share/later.saved
check "the guest goes on from its later snapshot" inside 1 'grep after /tmp/note'
check "it has its secret" still_has_its_secret 1
check "it has the same disk key" [ "$(disk_key_digest 1)" = "$(grep . /share/key.saved || echo none)" ]
check "its timers and both vCPUs work" inside 1 'taskset 1 sleep 0.1 && taskset 2 sleep 0.1'
check "it uses its disk" uses_its_disk 1
check "it uses its network" uses_its_network 1
check "this host cannot reach its memory either" resists memory
check "it powers off" stop 1
