# shellcheck shell=sh
# address.sh KIND ADDRESS: gives a host that the lab has made its address. Of a remote host it prints
# the interface that has that address, and on the next line its hypervisor.
case $1 in
namespace | guest)
    printf '%s\n' 'link set lo up' "address add $2/24 dev eth0" 'link set eth0 up' | ip -batch -
    ;;
ssh)
    address=$(getent ahosts "$2" 2>/dev/null | awk '{ print $1; exit }')
    ip -o address show to "${address:-$2}" 2>/dev/null | awk 'NR == 1 { name = $2 } END { print name }'
    systemd-detect-virt --vm 2>/dev/null || :
    ;;
esac
