# shellcheck shell=sh disable=SC2154
# Loads all the servers at once. Where the tool takes only one, the last line is their `total`.
set -eu

servers=$(env | sed -n '/^address_client=/d; s/^address_[a-z0-9]*=//p' | sort)

# each FUNCTION: calls it for every server at once, and prints what they did.
each() {
    pids='' status=0
    for server in $servers; do
        "$1" "$server" >"result-$server" &
        pids="$pids $!"
    done
    for pid in $pids; do
        wait "$pid" || status=$?
    done
    for server in $servers; do
        tee -a results <"result-$server"
    done
    return "$status"
}

# Adds up the rates on its input. sockperf ends with status 0 even if it could not connect.
total() {
    awk -v servers="$servers" '
        $1 > 0 { sum += $1; answers++ }
        END {
            if (answers == split(servers, all)) printf "total %.2f\n", sum
            else { print "a server did not answer" >"/dev/stderr"; exit 1 }
        }'
}

stream() {
    [ "$workload" = tcp-receive ] || set -- "$1" --reverse
    iperf3 --port "$port" --time "$seconds" --interval 0 --format k --client "$@"
}

ping_pong() {
    sockperf ping-pong --tcp --ip "$1" --port "$port" --time "$seconds" --full-rtt --data-integrity
}

: >results
case $workload in
tcp-receive | tcp-send)
    each stream
    sed -n 's|.* \([0-9.]*\) Kbits/sec .*receiver$|\1e3|p' results | total
    ;;
tcp-rr)
    each ping_pong
    awk -F '[= ;]+' '/\[Valid Duration\]/ { print $NF / $5 }' results | total
    ;;
memcached)
    # It deals its connections out by thread, and wants as many for each.
    count=$(echo "$servers" | wc -l)
    threads=$((count * ((4 + count - 1) / count)))
    exec memcaslap --servers="$(for server in $servers; do echo "$server:$port"; done | paste -s -d ,)" \
        --threads="$threads" --concurrency=$(((connections * count + threads - 1) / threads * threads)) \
        --time="${seconds}s" --binary --verify=0.1 --cfg_cmd=memcaslap.cnf
    ;;
disk-*)
    echo "runtime=$seconds" | cat disk.fio - >timed.fio
    for server in $servers; do
        set -- "$@" --client="ip:$server,$port" timed.fio
    done
    exec fio --output-format=json "$@"
    ;;
esac
