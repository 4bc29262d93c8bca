#!/usr/bin/env bash
# WP proves a file on the strength of the contracts in its headers. So each of those must belong to
# a function that some proved file defines, and only trusted/ may hold anything that is assumed.
set -euo pipefail

if grep -nwE 'admit|axiom|axiomatic|inductive|asm|__asm__|__FRAMAC__' core/*.[ch] proof/*.c; then
    echo "FAILED: the lines above assume something, or hide code from the proof" >&2
    exit 1
fi
grep -ohP '^\w+ \K\w+(?=\(.*\);$)' core/*.h | while read -r function; do
    if ! grep -qP "^\w+ $function\(.*\)$" core/*.c; then
        echo "FAILED: no proved file defines $function" >&2
        exit 1
    fi
done

# No contract fixes what these files answer to the host. They cannot leak what they never name.
if grep -nE '\b(ram|vcpus|plain|sealed|clock_offset)(_box)?(\[|\.at)|\bREG\(' core/{host,gic,pci,smmu,tree,boot}.c; then
    echo "FAILED: the lines above reach a guest's state from a file that may not" >&2
    exit 1
fi
