#!/usr/bin/env bash
# Runs each of the host's scripts on a machine of its own, and fails unless it reaches its end.
set -euo pipefail

mode=${MODE:-kcore}
read -ra extra <<<"${QEMU_ARGUMENTS-}"
for script; do
    log=$OUT/$script-$mode.log
    echo "== $script on $mode (emulated)"
    exec {console}< <(exec "$(dirname "$0")/machine.sh" "$mode" "$script" "${extra[@]}" </dev/null 2>&1)
    machine=$!
    while read -r -u "$console" line; do
        echo "${line%$'\r'}"
        [[ $line != abandoned* && $line != *"rcu: INFO"* && $line != kcore:*. ]] || kill "$machine"
    done | tee "$log"
    if ! grep -q '^passed' "$log" || grep -qE 'FAILED|Internal error|WARNING:|BUG:|signal 15' "$log"; then
        echo "FAILED: $script; its output is in $log" >&2
        exit 1
    fi
done
