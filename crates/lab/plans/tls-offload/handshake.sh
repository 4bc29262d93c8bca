# shellcheck shell=sh disable=SC2154
# handshake.sh ADDRESS: fetches the large page as a client that would take any cipher suite.
set -eu

printf 'GET /bulk HTTP/1.0\r\n\r\n' |
    openssl s_client -connect "$1:$port" -cipher ALL -brief -ign_eof >answer 2>handshake || :
got=$(sed -n 's/^Ciphersuite: //p' handshake)
if [ -z "$got" ]; then
    echo "no handshake: $(head -n 1 handshake)" >&2
    exit 1
elif [ "$got" != "$cipher" ]; then
    echo "the handshake chose $got, not $cipher" >&2
    exit 1
elif [ "$(tail -c "$bulk_bytes" answer | cksum)" != "$(seq "$bulk_bytes" | head -c "$bulk_bytes" | cksum)" ]; then
    echo "the page did not arrive whole: $(head -n 1 answer) $(tail -n 1 handshake)" >&2
    exit 1
fi
