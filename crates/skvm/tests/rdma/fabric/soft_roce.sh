#!/bin/sh
# Two soft-RoCE devices at the ends of a veth. Soft-RoCE works only in the first network namespace,
# so rules send what is for the other end's address through the cable, rather than by loopback.
set -eu

/bin/ip link set lo up
/bin/ip link add cable0 mtu 4200 type veth peer name cable1 mtu 4200
/bin/ip rule add preference 100 lookup local
/bin/ip rule delete preference 0
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
for end in 0 1; do
    own=10.9.0.$((end + 1)) other=10.9.0.$((2 - end))
    /bin/ip address add "$own/24" dev "cable$end"
    /bin/ip link set "cable$end" up
    /bin/ip rule add preference 10 iif lo to "$other" lookup "1$end"
    # With the cable cut, there must be no other way.
    /bin/ip rule add preference 11 iif lo to "$other" unreachable
    /bin/ip route add "$other" dev "cable$end" src "$own" table "1$end"
    rdma link add "rxe$end" type rxe netdev "cable$end"
done
