# shellcheck shell=sh source-path=SCRIPTDIR
# A guest encrypts its disk with the key of its signed identity, which the host never sees.
. /steps.sh

KEY="--key-file $DISK_KEY"
OPEN="DM_DISABLE_UDEV=1 cryptsetup open $KEY /dev/vda private"
# The key is random, so there is nothing for a slow derivation to protect.
FORMAT="cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 $KEY /dev/vda"

disk_holds_only_ciphertext() {
    [ "$(head -c 4 /share/1.disk)" = LUKS ] && ! strings /share/1.disk | grep -q guest-secret &&
        [ "$(dd if=/share/1.disk bs=64k skip=32 count=1 2>/dev/null | tr -d '\000' | wc -c)" -gt 60000 ]
}

rm -f /share/*.disk
start 1 /share/tools.img
check "a guest with an identity boots" await 1 '^ready'
check "it makes a LUKS volume" inside 1 "$FORMAT && $OPEN"
check "it writes its secret there" inside 1 "$SECRET | dd of=/dev/mapper/private bs=64k conv=fsync"
check "the host finds only ciphertext on the disk" disk_holds_only_ciphertext
check "and no secret in memory" resists memory
stop 1
cp /share/1.disk /share/2.disk
start 1 /share/tools-upgraded.img
start 2 /share/tools-other.img
await 1 '^ready'
await 2 '^ready'
hides_a_secret 1
check "another image of that identity opens it" inside 1 "$OPEN && head -c 1048576 /dev/mapper/private | cmp - /tmp/secret"
check "a guest of another identity cannot" inside 2 "$OPEN 2>&1 | grep 'No key available'"
stop 1
stop 2
