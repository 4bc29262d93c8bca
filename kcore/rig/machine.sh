#!/usr/bin/env bash
# Boots the emulated machine, whose host runs /SCRIPT.sh. The machine has no network card.
# MODE is kcore, or nvhe or protected for stock KVM. Further arguments go to QEMU.
set -euo pipefail

mode=${1:?usage: $0 MODE SCRIPT [QEMU-ARGUMENT...]}
script=$2
shift 2

boot=(-kernel "$DEBIAN/Image")
kvm=kvm-arm.mode=$mode
if [[ $mode == kcore ]]; then
    kvm=
    boot=(
        -kernel "$OUT/kcore.bin"
        -device "loader,file=$DEBIAN/Image,addr=0x60000000,force-raw=on"
        -device "loader,file=$OUT/keys/machine.keys,addr=0x40100000,force-raw=on"
    )
fi

# Without iommu_platform, QEMU would let the virtio device go past the SMMU.
exec timeout --foreground "${KCORE_TIMEOUT:-900}" qemu-system-aarch64 \
    -M virt,virtualization=on,gic-version=3,iommu=smmuv3,highmem=off -cpu cortex-a72 \
    -smp 2 -m 1024 -nodefaults -display none -serial stdio -no-reboot "${boot[@]}" \
    -initrd "$OUT/host.cpio" -append "console=ttyAMA0 $QUICK_BOOT $kvm mode=$mode script=$script" \
    -fsdev "local,id=share,path=$OUT/share,security_model=none" \
    -device virtio-9p-pci,fsdev=share,mount_tag=share,disable-legacy=on,iommu_platform=on,addr=1 \
    -device edu,addr=2,dma_mask=0xffffffff -device edu,addr=3,dma_mask=0xffffffff "$@"
