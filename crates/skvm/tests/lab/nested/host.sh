# shellcheck shell=sh disable=SC2154
# Makes a virtual function, and runs guest.toml before and after it is bound to vfio-pci.
set -eu

devices=/sys/bus/pci/devices
echo 0 >$devices/0000:01:00.0/sriov_drivers_autoprobe
echo 2 >$devices/0000:01:00.0/sriov_numvfs
export SKVM_ACCEL=kvm

if "$skvm" lab run guest.toml --db unbound.db 2>refusal || ! grep -q 'not bound to vfio-pci' refusal; then
    cat refusal >&2
    exit 1
fi
echo vfio-pci >$devices/0000:01:00.1/driver_override
echo 0000:01:00.1 >/sys/bus/pci/drivers/vfio-pci/bind
"$skvm" lab run guest.toml --json
