#!/bin/sh
# disk.sh KERNEL RELEASE INITRAMFS COMMAND_LINE: in this folder, makes the file `disk`, which boots
# by Debian's GRUB. That is only unpacked, so it never touches this machine's own boot.
set -eu
PATH=$PATH:/usr/sbin:/sbin

apt-get -qq -o APT::Sandbox::User="$(id -un)" download grub-common grub-pc-bin
for package in *.deb; do
    dpkg -x "$package" grub
done
modules=grub/usr/lib/grub/i386-pc
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo "machine $(cat host_key.pub)" >known_hosts

mkdir -p boot/grub empty
cp -r $modules boot/grub
cp "$1" "boot/vmlinuz-$2"
cp "$3" "boot/initrd.img-$2"
echo 'no kernel' >boot/vmlinuz-broken
(cd empty && find . | busybox cpio -o -H newc) >boot/microcode.img
grub/usr/bin/grub-editenv boot/grub/grubenv create
printf '# The owner wrote this, with no newline.' >boot/grub/custom.cfg
cat >boot/grub/grub.cfg <<EOF
serial
terminal_output serial
load_env
set timeout=0
menuentry usual {
    linux /vmlinuz-$2 $4
    initrd /initrd.img-$2
}
$(sh grub/etc/grub.d/41_custom)
EOF

truncate -s 129M disk
mke2fs -q -t ext4 -b 4096 -d boot -E offset=1048576 disk 128M
grub/usr/bin/grub-mkimage -O i386-pc -d $modules -p '(hd0,msdos1)/grub' -o core.img biosdisk part_msdos ext2
{
    head -c 446 $modules/boot.img
    # One active Linux partition, of 0x40000 sectors from sector 0x800.
    printf '\200\0\0\0\203\0\0\0\0\10\0\0\0\0\4\0'
    head -c 48 /dev/zero
    printf '\125\252'
    cat core.img
} | dd of=disk conv=notrunc status=none
