#!/usr/bin/env bash
# Puts Debian's arm64 builds of some programs in FOLDER/bin, and their libraries in FOLDER/lib.
set -euo pipefail

out=${1:?usage: $0 FOLDER}
programs=(hackbench nginx ab cryptsetup prlimit)
packages=(
    libc6 libgcc-s1 libssl3 libcrypt1 libuuid1 libpcre2-8-0 zlib1g rt-tests nginx
    apache2-utils libapr1 libaprutil1 libexpat1 cryptsetup-bin libcryptsetup12 libpopt0 libblkid1
    libdevmapper1.02.1 libargon2-1 libjson-c5 libselinux1 libudev1 util-linux libsmartcols1
)

# add NAME FOLDER
add() {
    local need
    [[ ! -e $out/$2/$1 ]] || return 0
    cp -L "$(find "$DEBIAN"/root/{lib,sbin,usr/bin,usr/sbin,usr/lib} -name "$1" ! -xtype d -print -quit)" "$out/$2/$1"
    for need in $(aarch64-linux-gnu-readelf -d "$out/$2/$1" | grep -oP 'NEEDED.*\[\K[^]]+'); do
        add "$need" lib
    done
}

"$(dirname "$0")/../scripts/fetch-debian.sh" "$DEBIAN" "${packages[@]}"
mkdir -p "$out"/{bin,lib}
for program in "${programs[@]}"; do
    add "$program" bin
done
# The C library loads this one by itself.
add libgcc_s.so.1 lib
