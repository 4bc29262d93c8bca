# shellcheck shell=sh disable=SC2154
# Sends messages through the broker to many subscribers, each on a connection of its own, and
# prints how many arrived in a second. Each is acknowledged. The time to connect does not count.
set -eu

set -- --host "$address_server" --port "$port" --topic lab --qos 1 --keepalive 600
# A retained message greets each subscriber, and so shows that it is there.
mosquitto_pub "$@" --retain --message ready
: >arrivals
started=0 pids=''
while [ "$started" -lt "$subscribers" ]; do
    mosquitto_sub "$@" -C $((messages + 1)) -F '%U %p' >>arrivals &
    pids="$pids $!" started=$((started + 1))
    # The broker's queue of new connections is short.
    [ $((started % 50)) -eq 0 ] || [ "$started" -eq "$subscribers" ] || continue
    tries=600
    until [ "$(wc -l <arrivals)" -ge "$started" ]; do
        [ $((tries -= 1)) -gt 0 ] || { echo "not all of $started subscribers could connect" >&2 && exit 1; }
        sleep 0.1
    done
done

seq "$messages" | mosquitto_pub "$@" --stdin-line
for pid in $pids; do
    wait "$pid"
done
awk -v wanted=$((subscribers * messages)) '
    $2 != "ready" {
        if (!count++ || $1 < first) first = $1
        if ($1 > last) last = $1
    }
    END {
        if (count != wanted) { print count " of " wanted " messages arrived" >"/dev/stderr"; exit 1 }
        printf "%d messages in %.3f s, %.1f a second\n", count, last - first, count / (last - first)
    }' arrivals
