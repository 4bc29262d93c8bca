# shellcheck shell=sh disable=SC2154
# jailhouse.sh enable|disable: slides the hypervisor under the running Linux, which becomes its root cell.
set -eu
enabled=/sys/devices/jailhouse/enabled

if [ "$1" = disable ]; then
    [ ! -e jailhouse.ours ] || { jailhouse disable && rm jailhouse.ours; }
    exit
fi
[ "$platform" = jailhouse ] || { echo "platform=$platform: choose host, guest or jailhouse" >&2 && exit 1; }
if [ -z "$root_cell" ] || ! command -v jailhouse >/dev/null; then
    echo "install Jailhouse, and name its root cell's file with --set root_cell=FILE" >&2
    exit 77
fi
[ -e $enabled ] || modprobe jailhouse
if [ "$(cat $enabled)" = 1 ]; then
    echo "Jailhouse runs already, so the platform host is no bare metal; run \`jailhouse disable\`" >&2
    exit 1
fi
jailhouse enable "$root_cell"
: >jailhouse.ours
[ "$(cat $enabled)" = 1 ] || { echo "Jailhouse did not start" >&2 && exit 1; }
