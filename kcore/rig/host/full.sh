# shellcheck shell=sh source-path=SCRIPTDIR
# Two Linux guests under attack. It leaves two snapshots of the first for second.sh.
. /steps.sh

tampered() {
    cp /share/two.img tampered.img
    spoil tampered.img "$1"
    rejected signature tampered.img
}

offset_of() {
    head -c 8192 /share/two.img | strings -t d | awk -v text="$1" 'index($0, text) { print $1; exit }'
}

save() {
    kill "-$1" "$(cat 1.pid)"
    until [ -e /share/saved ]; do
        kill -0 "$(cat 1.pid)" || [ -e /share/saved ] || return 1
        sleep 0.2
    done
    mv /share/saved "/share/$2"
}

is_not_exported() {
    kill -USR1 "$(cat 2.pid)"
    await 2 'does not export'
}

# The scan that finds nothing must be able to find something.
scan_finds_the_secret() {
    inside 2 'dd if=/tmp/secret of=/dev/vda bs=64k seek=32 conv=fsync' && resists control
}

rm -f /share/*.disk /share/*saved*
start 1 --snapshot /share/saved /share/one.img
start 2 --device 02 /share/two.img
for n in 1 2; do
    check "guest $n boots" await $n '^ready'
    check "guest $n uses its disk" uses_its_disk $n
    check "guest $n uses its network" uses_its_network $n
    hides_a_secret $n
done
check "guest 1 turns a vCPU off and on" inside 1 \
    'cd /sys/devices/system/cpu; echo 0 >cpu1/online && echo 1 >cpu1/online && taskset 2 nproc --all'
check "guest 2 does DMA with its own device" inside 2 'insmod /edu.ko'
check "guest 1 cannot claim that device" inside 1 '! insmod /edu.ko'
check "the host can reach neither guest's memory, nor the core's" resists memory
check "the host cannot reach guest 2's device" resists device
attack_the_probe
check "a changed command line does not boot" tampered "$(offset_of console=)"
check "a changed kernel does not boot" tampered 1000000
check "a changed initramfs does not boot" tampered $(($(stat -c %s /share/two.img) - 8192))
for seed in 1 2 3; do
    check "storm $seed breaks nothing" resists storm seed=$seed calls=30000
done
check "guest 1 is saved" save USR1 earlier.saved
for n in 1 2; do
    check "guest $n runs on, unharmed" still_has_its_secret $n
done
check "the scan does find a secret that a guest gives away" scan_finds_the_secret
check "guest 2 powers off" stop 2
start 2 --small-pages --snapshot never /share/two.img
check "it boots again, on 4 KiB pages" await 2 '^ready'
check "it is not exported, since its signer did not allow that" is_not_exported
check "guest 2 powers off" stop 2
disk_key_digest 1 >/share/key.saved
inside 1 'echo after the first snapshot >/tmp/note'
check "guest 1 is saved again, and ends" save USR2 later.saved
wait "$(cat 1.pid)"
