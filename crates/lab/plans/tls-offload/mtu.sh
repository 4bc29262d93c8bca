# shellcheck shell=sh disable=SC2154
# mtu.sh set|restore
set -eu

case $1 in
set)
    if [ -z "$interface" ]; then
        echo "no interface of $host has its address; set skvm_interface in the inventory"
        exit 77
    fi
    old=$(ip -o link show dev "$interface" | sed 's/.* mtu \([0-9]*\) .*/\1/')
    [ "$old" != "$mtu" ] || exit 0
    echo "$old" >mtu.old
    if ! why=$(ip link set dev "$interface" mtu "$mtu" 2>&1); then
        rm mtu.old
        echo "$host cannot have an MTU of $mtu on $interface: $why"
        exit 77
    fi
    # Many cards take their link down for this.
    for _ in $(seq 100); do
        ! ip -o link show dev "$interface" | grep -q LOWER_UP || break
        sleep 0.2
    done
    ;;
restore)
    [ -e mtu.old ] || exit 0
    ip link set dev "$interface" mtu "$(cat mtu.old)"
    rm mtu.old
    ;;
esac
