#!/usr/bin/env bash
# Installs what one make target needs and this machine lacks.
# Where there is no apt, it lists what is missing instead.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin

# Each need is PROGRAM:PACKAGE, with the package's name in Debian and Ubuntu.
build=(cc:gcc :libc6-dev)
# libFuzzer is C++, and the symbolizer names the functions in a report.
fuzz=(c++:g++ llvm-symbolizer:llvm)
lint=(shellcheck:shellcheck verilator:verilator yamllint:yamllint :python3-venv)
hw=(c++:g++ verilator:verilator yosys:yosys z3:z3)
kcore=(
    aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu :libc6-dev-arm64-cross qemu-system-aarch64:qemu-system-arm
    cpio:cpio modinfo:kmod :libelf1 frama-c:frama-c-base why3:why3 cvc4:cvc4 z3:z3 spin:spin shellcheck:shellcheck
)
deb=(dpkg-shlibdeps:dpkg-dev strip:binutils)
package_tests=(
    lintian:lintian systemd-analyze:systemd systemd-nspawn:systemd-container man:man-db zsh:zsh fish:fish
    git:git :python3-apt ansible-lint:ansible-lint
)
guests=(qemu-system-x86_64:qemu-system-x86 busybox:busybox-static)
# What `skvm demo rdma` builds the guests' driver with, and copies into them.
rdma_guests=(
    make:make :libelf1 :ibverbs-providers ibv_devinfo:ibverbs-utils rping:rdmacm-utils
    ib_write_bw:perftest rdma:iproute2
)
rdma_guest_tests=(nc.traditional:netcat-traditional dkms:dkms :python3-pyverbs :libibverbs-dev)
peers=(dpdk-testpmd:dpdk-dev qemu-storage-daemon:qemu-system-common fio:fio taskset:util-linux ip:iproute2)
tests=(
    qemu-io:qemu-utils strace:strace mke2fs:e2fsprogs losetup:mount
    libvirtd:libvirt-daemon virsh:libvirt-clients :libvirt-daemon-driver-qemu xmllint:libxml2-utils
    tmux:tmux ethtool:ethtool virt-xml:virtinst :libibverbs-dev
    spectre-meltdown-checker:spectre-meltdown-checker
    chromium:chromium chromedriver:chromium-driver
)
# The lab fetches the programs of its plans by itself, so that no server is started on every address.
lab_tests=(ssh:openssh-client ansible-inventory:ansible-core :libssl-dev openssl:openssl socat:socat)
# Ubuntu compresses its kernel modules with zstd, which busybox cannot unpack.
if grep -qs '^ID.*ubuntu' /etc/os-release; then
    guests+=(zstd:zstd)
fi

die() {
    printf '%s\n' "$@" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# A program that was installed by other means will do. A library has no program to look for,
# and the busybox of Debian's other package lacks commands that the guests use.
satisfied() {
    local program=${1%:*} package=${1#*:}
    if have apt-get && [[ -z $program || $program == busybox ]]; then
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]]
    else
        [[ -z $program ]] || have "$program"
    fi
}

install_missing() {
    local need packages=() list=() as_root=()
    for need; do
        if ! satisfied "$need"; then
            packages+=("${need#*:}")
            list+=("  ${need%:*} (in Debian's ${need#*:})")
        fi
    done
    ((${#packages[@]})) || return 0

    have apt-get ||
        die "Install the packages of your distribution that hold these programs:" "${list[@]}"
    if ((EUID != 0)); then
        have sudo || die "Packages are missing, and there is no sudo. As root, run:" \
            "  apt-get update && apt-get install --no-install-recommends ${packages[*]}"
        as_root=(sudo)
    fi
    echo "Installing ${packages[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
        apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
    # One unreachable source fails the update, though the packages may come from another.
    "${apt[@]}" update || echo "apt-get update failed; trying with the lists as they are" >&2
    "${apt[@]}" install --no-install-recommends "${packages[@]}" >/dev/null
}

# Debian 12 has no ruff.
install_python_linters() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/skvm/python
    if [[ ! -x $folder/bin/ruff || ! -x $folder/bin/mypy ]]; then
        python3 -m venv --clear "$folder"
        "$folder/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
    fi
}

install_linters() {
    install_python_linters
    if cargo fmt --version &>/dev/null && cargo clippy --version &>/dev/null; then
        return
    elif have rustup; then
        rustup component add rustfmt clippy
    else
        install_missing rustfmt:rustfmt cargo-clippy:rust-clippy
    fi
}

# unpack PROGRAM PATH PACKAGE...: takes a program from the first of these packages that there is.
# To install it would start a server on every address. So it goes into the cache, where the tests look too.
unpack() {
    local program=$1 path=$2 cache=${XDG_CACHE_HOME:-$HOME/.cache}/skvm scratch package
    if have "$program" || [[ -x $cache/$program ]]; then
        return
    fi
    have apt-get || die "Install the package of your distribution that holds $program."
    scratch=$(mktemp -d)
    for package in "${@:3}"; do
        if (cd "$scratch" && apt-get -qq download "$package" 2>/dev/null); then
            dpkg -x "$scratch/$package"_*.deb "$scratch"
            install -D "$scratch/$path" "$cache/$program"
            break
        fi
    done
    rm -r "$scratch"
    [[ -x $cache/$program ]] || die "Cannot download $program. Run apt-get update, and try again."
}

# The same for Open vSwitch, whose packages would start a switch. The benchmarks look in this folder.
unpack_open_vswitch() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/skvm/openvswitch scratch package
    [[ ! -d $folder ]] || return 0
    have apt-get || die "Unpack the Debian packages of Open vSwitch with DPDK into $folder."
    mkdir -p "${folder%/*}"
    scratch=$(mktemp -d "$folder.XXXXXX")
    for package in openvswitch-common openvswitch-switch openvswitch-switch-dpdk; do
        (cd "$scratch" && apt-get -qq download "$package" 2>/dev/null) ||
            die "Cannot download $package. Run apt-get update, and try again."
        dpkg -x "$scratch/$package"_*.deb "$scratch/root"
    done
    mv "$scratch/root" "$folder"
    rm -r "$scratch"
}

have cargo || die "cargo is not on the PATH. Install Rust, as https://rustup.rs describes."

case ${1-} in
build) install_missing "${build[@]}" ;;
deb) install_missing "${build[@]}" "${deb[@]}" ;;
run) install_missing "${build[@]}" "${guests[@]}" ;;
bench)
    install_missing "${build[@]}" "${guests[@]}" "${rdma_guests[@]}" "${peers[@]}" :libunbound8 :libxdp1 :time
    unpack_open_vswitch
    ;;
fuzz) install_missing "${build[@]}" "${fuzz[@]}" ;;
hw) install_missing "${hw[@]}" ;;
kcore) install_missing "${build[@]}" "${kcore[@]}" ;;
lint)
    install_missing "${build[@]}" "${lint[@]}"
    install_linters
    ;;
test)
    install_missing "${build[@]}" "${lint[@]}" "${guests[@]}" "${peers[@]}" "${tests[@]}"
    install_missing "${deb[@]}" "${package_tests[@]}"
    install_missing "${rdma_guests[@]}" "${rdma_guest_tests[@]}"
    install_missing "${lab_tests[@]}"
    unpack promtool usr/bin/promtool promtool prometheus
    unpack prometheus usr/bin/prometheus prometheus
    install_missing :libwrap0
    unpack sshd usr/sbin/sshd openssh-server
    ;;
*) die "usage: $0 build|deb|run|lint|test|bench|fuzz|hw|kcore" ;;
esac
