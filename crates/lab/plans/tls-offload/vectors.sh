# shellcheck shell=sh
# Published test vectors, through OpenSSL as the variant has set it up.
set -eu

fail() {
    echo "wrong answer for $*" >&2
    exit 1
}

# expect WHAT HEX: standard input must be those bytes.
expect() {
    [ "$(od -An -v -tx1 | tr -d ' \n')" = "$2" ] || fail "$1"
}

bytes() {
    openssl asn1parse -genstr "FORMAT:HEX,OCTETSTRING:$1" -noout -out bytes.der
    tail -c $((${#1} / 2)) bytes.der
}

# structure SECTION: writes that section of vectors.cnf to SECTION.der.
structure() {
    openssl asn1parse -genconf vectors.cnf -genstr "SEQUENCE:$1" -noout -out "$1.der"
}

# signed WHAT KEY SIGNATURE MESSAGE: it must hold for that message, and for no other.
signed() {
    printf %s "$4" | openssl dgst -sha256 -keyform DER -verify "$2" -signature "$3" >/dev/null || fail "$1"
    if printf %s. "$4" | openssl dgst -sha256 -keyform DER -verify "$2" -signature "$3" >/dev/null 2>&1; then
        fail "$1, of a changed message"
    fi
}

printf abc | openssl dgst -sha1 -binary | expect "SHA-1 (FIPS 180)" a9993e364706816aba3e25717850c26c9cd0d89d
printf abc | openssl dgst -sha256 -binary |
    expect "SHA-256 (FIPS 180)" ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad
printf 'what do ya want for nothing?' >message
openssl dgst -sha1 -hmac Jefe -binary message | expect "HMAC-SHA-1 (RFC 2202)" effcdf6ae5eb2fa2d27416d5f184df9c259a7c79
openssl dgst -sha256 -hmac Jefe -binary message |
    expect "HMAC-SHA-256 (RFC 4231)" 5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843

plain=6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51
sealed=7649abac8119b246cee98e9b12e9197d5086cb9b507219ee95db113a917678b2
set -- -aes-128-cbc -nopad -K 2b7e151628aed2a6abf7158809cf4f3c -iv 000102030405060708090a0b0c0d0e0f
bytes $plain | openssl enc "$@" | expect "AES-128-CBC (NIST SP 800-38A)" $sealed
bytes $sealed | openssl enc -d "$@" | expect "AES-128-CBC decryption (NIST SP 800-38A)" $plain

structure gcm
set -- cms -decrypt -binary -inform DER -secretkey 000102030405060708090a0b0c0d0e0f -secretkeyid 01
openssl "$@" -in gcm.der | expect "AES-128-GCM (McGrew and Viega)" \
    d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a721c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b391aafd255
if { head -c $(($(wc -c <gcm.der) - 1)) gcm.der && printf x; } | openssl "$@" >/dev/null 2>&1; then
    fail "AES-128-GCM, with a changed tag"
fi

for section in rsa_key rsa_signature ec_key ec_signature; do
    structure $section
done
tail -c 256 rsa_signature.der >rsa.signature
signed "RSA (RFC 7515)" rsa_key.der rsa.signature \
    eyJhbGciOiJSUzI1NiJ9.eyJpc3MiOiJqb2UiLA0KICJleHAiOjEzMDA4MTkzODAsDQogImh0dHA6Ly9leGFtcGxlLmNvbS9pc19yb290Ijp0cnVlfQ
signed "ECDSA (RFC 6979)" ec_key.der ec_signature.der sample
