# shellcheck shell=sh source-path=SCRIPTDIR
# Another machine with the same keys takes the Linux guest that move.sh sends.
. /steps.sh

start 1 --move-from /share/guest.moved
check "the guest arrives on a second machine" await 1 'moved from'
check "it has its secret" still_has_its_secret 1
check "it uses its disk" uses_its_disk 1
check "it uses its network" uses_its_network 1
check "it powers off" stop 1
