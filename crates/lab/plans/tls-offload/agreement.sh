# shellcheck shell=sh
# The offload and plain software must agree on random data. Some offloads leave short messages to
# software, so the published vectors alone would never reach them.
set -eu

software() {
    env -u OPENSSL_CONF OPENSSL_ia32cap='~0x200000200000000' OPENSSL_armcap=0 openssl "$@"
}

fail() {
    echo "the offload and software disagree on $*" >&2
    exit 1
}

# same WHAT ARGUMENTS
same() {
    what=$1
    shift
    { openssl "$@" >ours && software "$@" >theirs && cmp -s ours theirs; } || fail "$what"
}

key=$(software rand -hex 16) iv=$(software rand -hex 16)
for bytes in 1500 1048591; do
    software rand -out random "$bytes"
    same "AES-128-CBC of $bytes bytes" enc -aes-128-cbc -K "$key" -iv "$iv" -in random
    mv theirs sealed
    same "AES-128-CBC decryption of $bytes bytes" enc -d -aes-128-cbc -K "$key" -iv "$iv" -in sealed
    openssl cms -encrypt -binary -aes-128-gcm -secretkey "$key" -secretkeyid 01 -in random -outform DER -out sealed
    software cms -decrypt -binary -secretkey "$key" -secretkeyid 01 -inform DER -in sealed | cmp -s - random ||
        fail "AES-128-GCM of $bytes bytes"
    same "SHA-1 of $bytes bytes" dgst -sha1 -binary random
    same "HMAC-SHA-256 of $bytes bytes" dgst -sha256 -hmac "$key" -binary random
done

same "an RSA signature" dgst -sha256 -sign rsa.key random
software rand -out secret 48
software pkeyutl -encrypt -inkey rsa.key -in secret -out sealed
same "RSA decryption" pkeyutl -decrypt -inkey rsa.key -in sealed
openssl dgst -sha256 -sign ec.key -out signature random
software dgst -sha256 -prverify ec.key -signature signature random >/dev/null || fail "an ECDSA signature"
software genpkey -algorithm EC -pkeyopt ec_paramgen_curve:prime256v1 | software pkey -pubout -out peer.key
same "an ECDH secret" pkeyutl -derive -inkey ec.key -peerkey peer.key
