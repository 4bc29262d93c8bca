#!/usr/bin/env bash
# Makes an initramfs of busybox, Debian's modules and the given files. /modules/order lists the
# modules, each after those that it needs. An argument that ends in /. is a tree to copy in.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

out=${1:?usage: $0 OUT MODULES FILE...}
read -ra modules <<<"$2"
shift 2
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
mkdir "$root"/{bin,dev,modules,proc,run,share,sys,tmp}

add_module() {
    local file need
    [[ ! -e $root/modules/$1.ko ]] || return 0
    file=$(find "$DEBIAN/modules/" -name "${1//[-_]/[-_]}.ko" -print -quit)
    for need in $(modinfo -F depends "$file" | tr , ' '); do
        add_module "$need"
    done
    cp "$file" "$root/modules/$1.ko"
    echo "/modules/$1.ko" >>"$root/modules/order"
}

for module in "${modules[@]}"; do
    add_module "$module"
done
cp "$DEBIAN/root/bin/busybox" "$root/bin"
ln -s busybox "$root/bin/sh"
cp -r "$@" "$root"
mv "$root/init.sh" "$root/init"
aarch64-linux-gnu-strip --strip-debug "$root"/*.ko
(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$out"
