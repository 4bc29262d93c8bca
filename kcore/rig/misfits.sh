#!/usr/bin/env bash
# The core must refuse a machine on which it cannot keep its promises, and say why.
set -euo pipefail

# refuses WHAT MESSAGE QEMU-ARGUMENT...
refuses() {
    local what=$1 message=$2 console line=
    shift 2
    exec {console}< <(exec "$(dirname "$0")/machine.sh" kcore none "$@" </dev/null 2>&1)
    read -r -u "$console" line || true
    kill $!
    if [[ $line != "kcore: "*"$message"* ]]; then
        echo "FAILED: with $what, the first line is: $line" >&2
        exit 1
    fi
    echo "ok: the core refuses $what"
}

refuses 'DMA that goes past the SMMU' default-bus-bypass-iommu -M default-bus-bypass-iommu=on
refuses 'a PCI bridge' bridge -device pci-bridge,chassis_nr=1
refuses 'a machine with no seed' dtb-randomness -M dtb-randomness=off
refuses 'too little memory' 'no arm64 Image' -m 512
refuses 'a later CPU' Armv8.0 -cpu cortex-a76
