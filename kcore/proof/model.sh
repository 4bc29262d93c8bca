#!/usr/bin/env bash
# Searches every state of a model with spin. Each `#ifdef FAULT_...` in it must then break it.
set -euo pipefail

model=$(realpath "${1:?usage: $0 MODEL FOLDER}")
mkdir -p "$2"
cd "$2"

# Prints the number of errors that the search found.
search() {
    spin "$@" -a "$model" >&2
    cc -O1 -w -DSAFETY -o pan pan.c
    ./pan -m1000000 >search.log || true
    ! grep -q 'max search depth too small' search.log || return 1
    grep -oP 'errors: \K\d+' search.log
}

if [[ $(search) != 0 ]] || grep -q 'Search not completed' search.log; then
    echo "FAILED: $1; see $PWD/search.log" >&2
    exit 1
fi
states=$(grep -oP '\d+(?= states, stored)' search.log)
mapfile -t faults < <(grep -oP '#if(n?)def \KFAULT_\w+' "$model" | sort -u)
for fault in "${faults[@]}"; do
    if [[ $(search "-D$fault") != 1 ]]; then
        echo "FAILED: $1 misses $fault" >&2
        exit 1
    fi
done
echo "ok: $1: $states states, and ${#faults[@]} faults found"
