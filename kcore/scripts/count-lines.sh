#!/usr/bin/env bash
# Counts the core's lines, without HACL*, and holds it to its limit.
set -euo pipefail

LIMIT=4000

code() {
    cat "$@" | perl -0pe 's{/\*.*?\*/}{}gs; s{//.*}{}g' | grep -c '\S'
}

all=$(cat core/*.[ch] core/trusted/* include/kcore/abi.h | wc -l)
echo "core: $(code core/*.[ch] include/kcore/abi.h) lines of proved code and $(code core/trusted/*) of trusted;" \
    "$all with contracts, comments and blank lines"
if (($(code core/*.[ch] core/trusted/* include/kcore/abi.h) > LIMIT)); then
    echo "FAILED: the core has grown past $LIMIT lines of code" >&2
    exit 1
fi
