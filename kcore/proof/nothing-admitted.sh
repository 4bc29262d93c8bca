#!/usr/bin/env bash
# WP proves a file on the strength of the contracts in its headers. So each of those must belong to
# a function that some proved file defines, and only trusted/ may hold anything that is assumed.
set -euo pipefail

if grep -nwE 'admit|axiom|axiomatic|inductive|asm|__asm__|__FRAMAC__' {core,proof}/*.[ch]; then
    echo "FAILED: the lines above assume something, or hide code from the proof" >&2
    exit 1
fi
grep -ohP '^\w+ \K\w+(?=\(.*\);$)' core/*.h | while read -r function; do
    if ! grep -qP "^\w+ $function\(.*\)$" core/*.c; then
        echo "FAILED: no proved file defines $function" >&2
        exit 1
    fi
done

grep -zohP '(?s)ensures((?!\*/).)*\*/\n\w+ \K\w+' core/trusted/{hw,crypto}.h | while read -r -d '' function; do
    if ! grep -q "$function(.*reached()" proof/trusted.c; then
        echo "FAILED: proof/trusted.c does not try $function" >&2
        exit 1
    fi
done

# No contract fixes all that these files do. They cannot leak or change what they never name.
# `token` can hold a guest's key, except at boot. R_AWAITED is no secret, and run.c only asserts of it.
private='\b(ram|vcpus|plain|sealed|clock_offset)(_box)?(\[|\.at)|\bREG\((?!R_AWAITED\) == )'
if grep -nP "$private" core/{tree,boot}.c ||
    grep -nP "$private|\\btoken(_box\\.at)?\\[(?!i\\] = )" core/{host,run,gic,pci,smmu}.c; then
    echo "FAILED: the lines above reach a guest's state from a file that may not" >&2
    exit 1
fi
