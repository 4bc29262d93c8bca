# shellcheck shell=sh
# smt.sh on|off|restore
set -eu
folder=/sys/devices/system/cpu/smt

if [ "$1" = restore ]; then
    [ ! -e smt.before ] || { cat smt.before >$folder/control && rm smt.before; }
    exit
fi
[ "$1" = on ] || [ "$1" = off ] || { echo "smt=$1: choose as-is, on or off" >&2 && exit 1; }
state=$(cat $folder/control 2>/dev/null) || state=notimplemented
case $state:$1 in
on:on | off:off | forceoff:off | notsupported:off) exit ;;
forceoff:* | not*) echo "SMT cannot be turned $1 here: the kernel says $state" >&2 && exit 77 ;;
esac
[ -w $folder/control ] || { echo "only root can switch SMT" >&2 && exit 77; }
echo "$state" >smt.before
echo "$1" >$folder/control
