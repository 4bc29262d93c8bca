#!/usr/bin/env bash
# Unpacks Debian's arm64 kernel, its headers and the named arm64 packages into a folder.
# It keeps a private apt state, so this machine's own packages and architectures do not change.
set -euo pipefail

out=$(realpath -m "${1:?usage: $0 FOLDER [PACKAGE...]}")
shift
mkdir -p "$out"/{state/lists/partial,cache/archives/partial,debs,root}
touch "$out/state/status"
native=$(dpkg --print-architecture)
options=(
    -qq -o APT::Architecture=arm64 -o "APT::Architectures=arm64,$native" -o "Dir::State=$out/state"
    -o "Dir::State::status=$out/state/status" -o "Dir::Cache=$out/cache" -o APT::Sandbox::User=root
)

# The first dependency of a package whose name matches a pattern.
dependency() {
    apt-cache "${options[@]}" depends "$1" | grep -oP "Depends: <?\K$2[^ :>]*" | head -n 1
}

unpack() {
    (cd "$out/debs" && apt-get "${options[@]}" download "$@")
    for deb in "$out"/debs/*.deb; do
        dpkg -x "$deb" "$out/root"
        rm "$deb"
    done
}

if [[ ! -e $out/Image ]]; then
    apt-get "${options[@]}" update || echo "apt-get update failed; trying with the lists as they are" >&2
    image=$(dependency linux-image-arm64 linux-image-) || {
        echo "apt offers no linux-image-arm64. KCore's rig needs Debian 12's package sources." >&2
        exit 1
    }
    release=${image#linux-image-}
    # The headers come with build tools for arm64, so this machine's own take their place.
    unpack "$image" "linux-headers-$release" "$(dependency "linux-headers-$release" 'linux-headers-')" \
        "$(dependency "linux-headers-$release" linux-kbuild-):$native"
    sed -i "s|include /usr/src|include $out/root/usr/src|" "$out/root/usr/src/linux-headers-$release/Makefile"
    ln -sfn "root/usr/src/linux-headers-$release" "$out/headers"
    ln -sfn "root/lib/modules/$release/kernel" "$out/modules"
    ln -sfn "root/boot/vmlinuz-$release" "$out/Image"
fi
if (($#)); then
    unpack "$@"
fi
