# shellcheck shell=sh disable=SC2154
# place.sh CPUS COMMAND...: runs a command with its memory where `numa` says. CPUS is `one` for the
# first measured CPU, `all` for those and its own, or `none` if it chooses for itself.
set -eu

read -r first <measured
case $1 in
one) list=$first ;;
all) list=$cpus,$(paste -sd, measured) ;;
*) list= ;;
esac
shift
[ -z "$list" ] || set -- taskset -c "$list" "$@"

case $numa in
any) exec "$@" ;;
near | far) ;;
*) echo "numa=$numa: choose any, near or far" >&2 && exit 1 ;;
esac
near='' far=''
for folder in /sys/devices/system/node/node[0-9]*; do
    if [ -e "$folder/cpu$first" ]; then
        near=${folder##*node}
    elif grep -qs 'MemTotal: *[1-9]' "$folder/meminfo"; then
        far=${folder##*node}
    fi
done
if [ -z "$near" ] || [ -z "$far" ]; then
    echo "the machine has only one NUMA node" >&2
    exit 77
fi
[ "$numa" = near ] || near=$far
exec numactl --membind "$near" "$@"
