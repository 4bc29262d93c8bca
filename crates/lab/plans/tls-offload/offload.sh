# shellcheck shell=sh disable=SC2154
# offload.sh check: whether OpenSSL has the offload exactly when the variant is `offload`.
# offload.sh count, and after a run offload.sh confirm: whether nginx really used it.
set -eu

offload=$engine$provider
[ "$variant" = offload ] && wanted=on || wanted=off

fail() {
    echo "$*" >&2
    exit 1
}

# Prints `on` if OpenSSL uses the CPU's AES instructions, and `off` if not.
aes_state() {
    settings=$(openssl info -cpusettings)
    bits=${settings#*=0x}
    bits=${bits%%[!0-9a-f]*}
    case $settings in
    # Bit 57, read from the upper half since a shell's numbers have a sign.
    OPENSSL_ia32cap=*) bit=$((0x0${bits%????????} >> 25 & 1)) ;;
    OPENSSL_armcap=*) bit=$((0x$bits >> 2 & 1)) ;;
    *) fail "OpenSSL does not say which instructions it uses: $settings" ;;
    esac
    [ "$bit" = 1 ] && echo on || echo off
}

# Prints the algorithms that the engine or the provider has.
algorithms() {
    if [ -n "$engine" ]; then
        openssl engine -c "$engine"
    else
        openssl list -cipher-algorithms -digest-algorithms -signature-algorithms \
            -key-exchange-algorithms -asymcipher-algorithms | grep "@ $provider\$" || :
    fi
}

# A pattern for the algorithms that the cipher suite uses.
suite() {
    case $cipher in
    *GCM*) printf 'aes-?[0-9]+-gcm' ;;
    *) printf 'aes-[0-9]+-cbc|sha-?1' ;;
    esac
    case $cipher in
    *ECDSA*) printf '|ecdsa|ecdh|\\bec\\b' ;;
    ECDHE* | TLS_*) printf '|rsa|ecdh|\\bec\\b' ;;
    *) printf '|rsa' ;;
    esac
    echo '|sha2?-?(256|384)'
}

count() {
    # shellcheck disable=SC2086 # a pattern
    cat -- $counter >counter.text || fail "cannot read the counter; correct it, or become root"
    tr -cs 0-9 '\n' <counter.text | awk '{ sum += $1 } END { printf "%.0f\n", sum }'
}

case $1 in
check)
    [ -z "$engine" ] || [ -z "$provider" ] || fail "name an engine or a provider, not both"
    if [ -z "$offload$directives" ]; then
        [ -z "$module$counter$vfio" ] || fail "module, counter and vfio need an offload; set engine or provider"
        echo "note: The offload is the CPU's AES instructions."
        if ! grep -qw aes /proc/cpuinfo; then
            echo "the CPU has no AES instructions"
            exit 77
        fi
        state=$(aes_state)
        [ "$state" = "$wanted" ] || fail "OpenSSL's AES instructions are $state"
    elif [ -n "$offload" ] && [ "$wanted" = on ]; then
        offered=$(algorithms) || fail "OpenSSL cannot load $offload"
        echo "$offered" | grep -qiE "$(suite)" ||
            fail "OpenSSL has no algorithm of $cipher from $offload, and would bypass it"
    fi
    ;;
count) count >counter.before ;;
confirm)
    maps=/proc/$(cat nginx.pid)/maps
    if [ -n "$offload" ]; then
        file=$(basename "$(readlink -e "${module:-/nowhere}" || echo "$offload.so")")
        grep -qF "/$file" "$maps" && state=on || state=off
        [ "$state" = "$wanted" ] || fail "in nginx, $offload is $state"
    elif [ -z "$directives" ]; then
        grep -q libcrypto "$maps" || fail "nginx does not use the system's OpenSSL, so the switch may miss it"
        exit 0
    fi
    offload=${offload:-$directives}
    if [ "$wanted" = off ]; then
        :
    elif [ -z "$counter" ]; then
        echo "note: nginx has $offload, but only a counter can show that it did work: --set counter=FILE"
    else
        after=$(count)
        [ "$after" -gt "$(cat counter.before)" ] || fail "the counter of $offload stood still, so it was bypassed"
    fi
    ;;
esac
