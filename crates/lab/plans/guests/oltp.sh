# shellcheck shell=sh disable=SC2154
# `oltp.sh prepare` loads sysbench's table, and `oltp.sh run` reads and writes it.
set -eu

# A sysbench that the lab has fetched does not find its own scripts.
program=$(command -v sysbench)
cd "${program%/bin/sysbench}/share/sysbench"
exec sysbench ./oltp_read_write.lua --db-driver=mysql --mysql-host="$address_server" --mysql-port="$port" \
    --table-size="$rows" --threads="$transactions" --time="$seconds" --rand-type=uniform --rand-seed=1 \
    "$1"
