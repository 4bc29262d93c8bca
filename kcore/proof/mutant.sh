#!/usr/bin/env bash
# Puts one fault into a copy of the core, and fails unless the proof then fails. A mutant is a sed
# script whose second line reads: # FILE-TO-CHANGE FILE-TO-PROVE FRAMA-C-OPTION...
set -euo pipefail

mutant=$(realpath "${1:?usage: $0 MUTANT FOLDER}")
copy=$2
read -r _ changed proved options < <(sed -n 2p "$mutant")
read -ra options <<<"$options"

rm -rf "$copy"
mkdir -p "$copy"
cp -r core include proof "$copy"
cd "$copy"

# A prover can take minutes to give up on a false goal. In the time left to it, the same goals must
# pass without the fault.
options+=(-wp-timeout 20)
proof/wp.sh "$proved" before.log "${options[@]}" >/dev/null
sed -i.before -f "$mutant" "$changed"
if cmp -s "$changed" "$changed.before"; then
    echo "FAILED: $1 no longer changes $changed" >&2
    exit 1
fi
status=0
proof/wp.sh "$proved" after.log "${options[@]}" >/dev/null 2>&1 || status=$?
if ((status != 1)); then
    echo "FAILED: the proof did not reject $1; see $copy/after.log" >&2
    exit 1
fi
echo "ok: the proof rejects $(basename "$mutant" .sed)"
