#!/usr/bin/env bash
# Packs the source of the guests' driver and a built skvm into a Debian package each, and prints
# those files' paths.
# DEB_VERSION and DEB_MAINTAINER replace those fields; SOURCE_DATE_EPOCH replaces the commit's date.
set -euo pipefail
umask 022

if (($# != 2)); then
    echo "usage: $0 PROGRAM FOLDER" >&2
    exit 2
fi
program=$(realpath "$1")
mkdir -p "$2"
folder=$(realpath "$2")
cd "$(dirname "$0")/../.."

version=${DEB_VERSION:-$("$program" --version | cut -d ' ' -f 2)}
maintainer=${DEB_MAINTAINER:-The skvm authors <skvm@skvm.invalid>}
architecture=$(dpkg --print-architecture)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Prints the template $1, with its fields filled in.
fill() {
    local text
    text=$(<"$1")
    text=${text//@PACKAGE@/"${root##*/}"}
    text=${text//@VERSION@/"$version"}
    text=${text//@ARCHITECTURE@/"$architecture"}
    text=${text//@MAINTAINER@/"$maintainer"}
    text=${text//@DATE@/"$(date -uR -d "@$SOURCE_DATE_EPOCH")"}
    text=${text//@SIZE@/"${size-}"}
    printf '%s\n' "${text//@LIBRARIES@/"${libraries-}"}"
}

# Prints the licence of each library in the program, and each distinct notice once.
third_party() {
    local name release licence file sum
    local -A seen
    cargo tree --locked -p skvm --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
        grep -v '^skvm' | sed 's/ (\*)$//' | sort -u |
        while read -r name release licence; do
            printf '\n======== %s %s: %s\n' "$name" "$release" "$licence"
            for file in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${release#v}"/{,*/,*/*/}{LICEN,COPY,NOTICE}*; do
                [[ -f $file ]] || continue
                sum=$(md5sum <"$file")
                if [[ -n ${seen[$sum]-} ]]; then
                    echo "${file##*/}: as for ${seen[$sum]}"
                else
                    seen[$sum]=$name
                    cat "$file"
                fi
            done
        done
}

# Packs $root with the control file of the template $1, for the architecture $2.
pack() {
    local package=$folder/${root##*/}_${version}_$2.deb
    size=$(du -sk --apparent-size --exclude=DEBIAN "$root" | cut -f 1)
    fill "$1" >"$root/DEBIAN/control"
    (cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
    echo "$package"
}

root=$scratch/debian/skvm-rdma-dkms
doc=$root/usr/share/doc/skvm-rdma-dkms
source=$root/usr/src/skvm-rdma-$version
install -D -m 644 -t "$source" guest/rdma/{Kbuild,*.[ch]}
sed "s/^PACKAGE_VERSION=.*/PACKAGE_VERSION=\"$version\"/" guest/rdma/dkms.conf >"$source/dkms.conf"
install -D -m 644 -t "$doc" docs/rdma-guest.md packaging/deb/dkms/copyright
fill packaging/deb/changelog.in | gzip -9n >"$doc/changelog.gz"
for script in postinst prerm; do
    fill "packaging/deb/dkms/$script" | install -D /dev/stdin "$root/DEBIAN/$script"
done
pack packaging/deb/dkms/control.in all

root=$scratch/debian/skvm
share=$root/usr/share
doc=$share/doc/skvm
install -D "$program" "$root/usr/bin/skvm"
strip --remove-section=.comment --remove-section=.note "$root/usr/bin/skvm"
install -D -t "$root/usr/libexec/skvm" packaging/deb/upgrade-instances
install -D -t "$share/skvm" packaging/vm-hook
install -D -m 644 -t "$share/skvm/prometheus" packaging/prometheus/skvm.rules.yml
install -D -m 644 -t "$share/skvm/grafana" packaging/grafana/skvm.json
install -D -m 644 -t "$root/usr/lib/systemd/system" packaging/systemd/*.service
# No config, or `skvm init` would refuse to write one.
install -d "$root"/etc/skvm/{skvm.toml.d,prepare}

"$program" manpages "$share/man/man1"
install -d "$share"/{bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
"$program" completions bash >"$share/bash-completion/completions/skvm"
"$program" completions zsh >"$share/zsh/vendor-completions/_skvm"
"$program" completions fish >"$share/fish/vendor_completions.d/skvm.fish"

# The manual stays uncompressed, so that its links work.
install -D -m 644 -t "$doc" docs/*.md packaging/deb/copyright
sed 's,](../docs/,](,g' hw/README.md >"$doc/monitor.md"
sed 's,](../docs/,](,g' kcore/README.md >"$doc/kcore-proofs.md"
install -D -m 644 -t "$doc/images" docs/images/*
install -D -m 644 -t "$doc/examples" packaging/skvm.toml
sed 's,](docs/,](,g' README.md >"$doc/README.md"
sed -Ei 's,]\((\.\./)?hw/README.md,](monitor.md,g; s,]\((\.\./)?kcore/README.md,](kcore-proofs.md,g' "$doc"/*.md
install -m 644 ARCHITECTURE.md "$doc"
fill packaging/deb/changelog.in >"$doc/changelog"
third_party >"$doc/third-party"
gzip -9n "$share"/man/man1/* "$doc"/{changelog,third-party}

# dpkg-shlibdeps wants to be in a source package.
touch "$scratch/debian/control"
install -D -t "$root/DEBIAN" packaging/deb/{postinst,prerm,postrm}
libraries=$(cd "$scratch" && dpkg-shlibdeps -O "$root/usr/bin/skvm")
libraries=${libraries#shlibs:Depends=}
pack packaging/deb/control.in "$architecture"
