# shellcheck shell=sh source-path=SCRIPTDIR
# One Linux guest, and every attack that is quick.
. /steps.sh

rm -f /share/*.disk
check "the host runs on two CPUs" [ "$(nproc)" = 2 ]
start 1 /share/short.img
check "a signed Linux guest boots" await 1 '^ready'
check "it has two vCPUs" inside 1 'nproc | grep -x 2'
check "it uses its disk" uses_its_disk 1
check "it uses its network" uses_its_network 1
hides_a_secret 1
check "the host can neither read nor write its memory, or the core's" resists memory
check "a debugger cannot read it through the VMM" vmm_memory_is_unreadable 1
check "with no identity, it gets an error and not an empty disk key" inside 1 "cat $DISK_KEY 2>&1 | grep 'key not available'"
check "a guest that does I/O on private memory ends only itself" ungranted_buffer_ends_only_its_guest
attack_the_probe
check "a storm of hypercalls breaks nothing" resists storm seed=1 calls=5000
check "the guest runs on, unharmed" still_has_its_secret 1
check "it powers off" stop 1
check "its memory comes back blank" resists leftovers
