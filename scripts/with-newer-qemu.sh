#!/bin/sh
# Runs a command with the QEMU of Debian's backports first on the PATH. That QEMU is unpacked into
# ~/.cache/skvm, and not installed.
set -eu

root=${XDG_CACHE_HOME:-$HOME/.cache}/skvm/newer-qemu-v1

unpack() {
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt fills these in
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $release" | head -n 1)
    if [ -z "$mirror" ]; then
        echo "error: this needs Debian, and its package lists; run apt-get update" >&2
        exit 1
    fi
    rm -rf "$root"
    mkdir -p "$root/apt/lists" "$root/apt/archives/partial" "$root/bin"
    key=/usr/share/keyrings/debian-archive-keyring.gpg
    for suite in "$release" "$release-backports"; do
        echo "deb [signed-by=$key] $mirror $suite main"
    done >"$root/apt/sources.list"
    set -- -qq -o "Dir::Etc::SourceList=$root/apt/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$root/apt/lists" -o "Dir::Cache=$root/apt" \
        -o "Dir::Cache::Archives=$root/apt/archives" -o Debug::NoLocking=1
    apt-get "$@" update
    apt-get "$@" install --download-only --no-install-recommends --reinstall -t "$release-backports" \
        qemu-system-x86 qemu-system-data seabios
    for package in "$root"/apt/archives/*.deb; do
        dpkg-deb -x "$package" "$root"
    done
    rm -r "$root/apt"
    cat >"$root/bin/qemu-system-x86_64" <<END
#!/bin/sh
export LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu"
exec "$root/usr/bin/qemu-system-x86_64" "\$@" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios"
END
    chmod +x "$root/bin/qemu-system-x86_64"
}

[ -x "$root/bin/qemu-system-x86_64" ] || unpack
PATH=$root/bin:$PATH
qemu-system-x86_64 --version | head -n 1
exec "$@"
