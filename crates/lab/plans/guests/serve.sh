# shellcheck shell=sh disable=SC2154
# Becomes the server of the workload. `serve.sh ready [PORT]` succeeds once that listens.
set -eu

if [ "${1-}" = ready ]; then
    exec grep -q "^ *[0-9]*: [0-9A-F]*:$(printf %04X "${2-$port}") 0*:0000 0A " /proc/net/tcp
fi

eval "own=\$address_$host"
# A server gives up root, unless it is in a user namespace, which has no other user.
read -r _ _ users </proc/self/uid_map
user=root
[ "$users" -eq 1 ] || user=nobody
# shellcheck disable=SC3045 # every shell has these options
ulimit -n "$(ulimit -H -n)"

case $workload in
tcp-receive | tcp-send)
    exec iperf3 --server --bind "$own" --port "$port" --interval 0
    ;;
tcp-rr)
    exec sockperf server --tcp --uc-reuseaddr --ip "$own" --port "$port"
    ;;
disk-*)
    exec fio --server="ip:$own,$port"
    ;;
memcached)
    exec memcached --user="$user" --listen="$own" --port="$port" --threads="$cpu_count" --memory-limit=256
    ;;
web)
    # As long as the front page of GCC's manual, which is the customary one.
    mkdir -p pages
    yes 'All work and no play.' | head -c 41984 >pages/index.html
    [ "$user" = nobody ] || set -- -g 'user root;'
    exec nginx -p "$dir/" -c web.conf -e stderr "$@"
    ;;
mariadb)
    # Without accounts it needs no system tables, and a folder is a database. Only the lab's own
    # network reaches it.
    rm -rf data/mariadb
    mkdir -p data/mariadb/sbtest
    chown -R "$user" data/mariadb
    exec mariadbd --no-defaults --user="$user" --datadir="$dir/data/mariadb" --socket=socket \
        --skip-grant-tables --skip-name-resolve --bind-address="$own" --port="$port" \
        --max-connections=$((transactions + 10)) --max-prepared-stmt-count=1000000
    ;;
mqtt)
    echo "user $user" | cat - mqtt.conf >broker.conf
    exec mosquitto -c broker.conf
    ;;
esac
