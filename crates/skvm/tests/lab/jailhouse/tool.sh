#!/bin/sh
# Stands in for Jailhouse's tool and its driver.
set -eu

read -r state <"$BENCH/enabled"
case "$state $# $1" in
"0 2 enable") grep -q sound "$2" && echo 1 >"$BENCH/enabled" ;;
"1 1 disable") echo 0 >"$BENCH/enabled" ;;
*) echo "jailhouse $*: refused" >&2 && exit 1 ;;
esac
grep -q "$((1 - state))" "$BENCH/enabled"
echo "$1" >>"$BENCH/calls"
