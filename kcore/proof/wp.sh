#!/usr/bin/env bash
# Runs WP on one file, and fails unless it proves every goal. Frama-C itself exits 0 either way.
# Exit status: 0 proved, 1 a goal is unproved or a smoke test failed, 3 no verdict.
set -euo pipefail

file=${1:?usage: $0 FILE LOG [smoke] [FRAMA-C-OPTION...]}
log=$2
shift 2

# CVC4 gets what Z3 leaves. The limits are in steps and CPU time, so a busy machine changes no verdict.
kind=goals
task=(-wp-prover 'z3,cvc4' -wp-par 1 -wp-steps 3000000 -wp-timeout 300)
if [[ ${1-} == smoke ]]; then
    shift
    kind='goals, with smoke tests'
    # WP skips a function with no goal, so its assigns clause stays. That costs no prover.
    task=(
        -wp-prover Brief -wp-par 1 -wp-smoke-tests -wp-smoke-timeout 20
        '-wp-prop=-@ensures,-@assert,-@requires,-@invariant'
    )
fi

# Frama-C has no model of arm64. This one's integer types and byte order are the same.
frama-c -machdep gcc_x86_64 -c11 -cpp-extra-args=-Iinclude "$file" -wp -wp-rte -wp-cache none \
    "${task[@]}" "$@" >"$log" 2>&1 || true

read -r proved goals < <(sed -n 's|^\[wp\] Proved goals: *\([0-9]*\) / \([0-9]*\)|\1 \2|p' "$log") || true
if grep -qi 'failed smoke-test' "$log" || [[ ${proved:-0} != "${goals:-0}" ]]; then
    echo "FAILED: $file: $proved of $goals $kind; see $log" >&2
    grep -iE '^\[wp\].*(Failed|Doomed|Timeout|Unknown|limit)' "$log" | head >&2
    exit 1
fi
# A warning can mean that WP made up a contract, or left a construct out.
if [[ ${goals:-0} == 0 ]] || grep -E 'Warning|Error' "$log" >&2; then
    echo "FAILED: $file: WP gave no clean verdict; see $log" >&2
    exit 3
fi
echo "ok: $file: $goals $kind, in $SECONDS s"
