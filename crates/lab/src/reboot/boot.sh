# shellcheck shell=sh
# On a remote machine: boot.sh BOOT_FOLDER survey|arm|disarm|forget|restart|settle ...
#
# The machine's own grub.cfg is never touched. It reads custom.cfg, which gains one line that reads
# ours. Ours boots only once it has erased its own mark from GRUB's environment. So a boot that fails
# is not tried again, and where GRUB cannot write, as on LVM or RAID, it is not tried at all.
boot=$1 action=$2
shift 2

grub=$boot/grub tool=grub
[ -e "$grub/grub.cfg" ] || [ ! -e "$boot/grub2" ] || grub=$boot/grub2 tool=grub2
ours=$grub/skvm-lab.cfg usual=$grub/skvm-lab.usual
custom=$(readlink -f "$grub/custom.cfg" || echo "$grub/custom.cfg")
tag='# skvm lab'

refuse() {
    echo "$1" >&2
    exit 77
}

survey() {
    echo "boot_id=$(cat /proc/sys/kernel/random/boot_id)"
    echo "started=$(sed -n 's/^btime //p' /proc/stat)"
    echo "version=$(cat /proc/version)"
    echo "command_line=$(cat /proc/cmdline)"
    [ ! -r "$usual" ] || echo "usual=$(sed 1d "$usual")"
    [ ! -e "$usual" ] || echo traces=yes
    # The first namespace of processes has this number in every kernel.
    [ "$(readlink /proc/self/ns/pid)" = 'pid:[4026531836]' ] || echo container=yes
    # Any VM under KVM holds that module. The names are for those without it.
    if cat /proc/[0-9]*/comm /proc/modules 2>/dev/null |
        grep -qE '^(qemu-system|qemu-kvm|kvm$|VBoxHeadless|vmware-vmx|xenstored|oxenstored|kvm_(intel|amd) [0-9]+ [1-9])'; then
        echo vms=yes
    fi
}

# Prints a file's path as GRUB sees it, on the kernel's file system.
locate() {
    [ -f "$1" ] || refuse "there is no file $1"
    [ "$("$tool-probe" --target=fs_uuid "$1")" = "$uuid" ] || refuse "$1 is not beside the kernel; copy it to $boot"
    path=$("$tool-mkrelpath" "$1")
    case $path in *\'*) refuse "$1 has a quote in its name; rename it" ;; esac
    printf " '%s'" "$path"
}

# replace FILE: with standard input, in one step.
replace() {
    [ ! -e "$1" ] || cp -p "$1" "$1.new"
    cat >"$1.new"
    sync
    mv "$1.new" "$1"
}

# arm MARK ARGUMENTS KERNEL MICROCODE
arm() {
    mark=$1 arguments=$2 kernel=$3 microcode=$4
    [ "$(id -u)" = 0 ] || refuse "only root can reboot it; set ansible_become=true"
    if [ ! -e "$grub/grub.cfg" ] || [ -s /etc/kernel/proxmox-boot-uuids ] || ! command -v "$tool-editenv" >/dev/null; then
        refuse "it does not boot by GRUB from $grub, and the lab knows no other boot loader"
    fi
    { grep -q 'custom\.cfg' "$grub/grub.cfg" && grep -q load_env "$grub/grub.cfg"; } ||
        refuse "its grub.cfg does not read custom.cfg and grubenv; make it anew with $tool-mkconfig"
    case $("$tool-probe" --target=abstraction "$grub/grub.cfg"):$("$tool-probe" --target=fs "$grub/grub.cfg") in
    *lvm* | *diskfilter* | *cryptodisk* | *:btrfs | *:zfs)
        refuse "GRUB cannot write to $grub, so a failed boot would repeat; put that on a plain partition"
        ;;
    esac

    if grep -q 'skvm\.lab=' /proc/cmdline; then
        read -r release <"$usual"
    else
        release=$(uname -r)
    fi
    kernel=${kernel:-$boot/vmlinuz-$release}
    [ -f "$kernel" ] || refuse "there is no kernel $kernel"
    uuid=$("$tool-probe" --target=fs_uuid "$kernel")
    image=$(locate "$kernel") initrds=''
    if [ -n "$microcode" ]; then
        # The kernel takes the first microcode that it finds.
        initrds=$(locate "$microcode")
    fi
    for file in intel-uc.img intel-ucode.img amd-uc.img amd-ucode.img early_ucode.cpio microcode.cpio \
        "initrd.img-${kernel##*/vmlinuz-}" "initramfs-${kernel##*/vmlinuz-}.img" "initrd-${kernel##*/vmlinuz-}"; do
        [ ! -f "${kernel%/*}/$file" ] || initrds=$initrds$(locate "${kernel%/*}/$file")
    done

    grep -q 'skvm\.lab=' /proc/cmdline || { uname -r && cat /proc/cmdline; } | (umask 077 && replace "$usual")
    (umask 077 && replace "$ours") <<EOF
# One boot for skvm lab. It is safe to delete this file.
if [ "\${skvm_lab}" = $mark ]; then
    set skvm_lab=
    if save_env skvm_lab; then
        set skvm_root="\${root}"
        if search --no-floppy --fs-uuid --set=root $uuid; then
            if linux$image $arguments; then
                if ${initrds:+initrd}${initrds:-true}; then
                    boot
                fi
            fi
        fi
        set root="\${skvm_root}"
    fi
fi
EOF
    if ! grep -qs "$tag\$" "$custom"; then
        # shellcheck disable=SC2016 # GRUB's variable
        { echo 'if [ -f $prefix/skvm-lab.cfg ]; then source $prefix/skvm-lab.cfg; fi' "$tag" &&
            { [ ! -e "$custom" ] || cat "$custom"; }; } | replace "$custom"
    fi
    "$tool-editenv" "$grub/grubenv" set "skvm_lab=$mark"
    sync
}

disarm() {
    if grep -qs "$tag\$" "$custom"; then
        sed "/$tag\$/d" "$custom" | replace "$custom"
        [ -s "$custom" ] || rm "$custom"
    fi
    rm -f "$ours"
    ! grep -qs '^skvm_lab=' "$grub/grubenv" || "$tool-editenv" "$grub/grubenv" unset skvm_lab
    sync
}

case $action in
survey) survey ;;
arm) arm "$@" ;;
disarm) disarm ;;
forget)
    disarm
    rm -f "$usual"
    sync
    ;;
restart) reboot ;;
# Services that are still starting would be measured too.
settle) [ ! -d /run/systemd/system ] || timeout 100 systemctl is-system-running --wait >/dev/null || : ;;
esac
