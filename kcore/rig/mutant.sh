#!/usr/bin/env bash
# Boots a core with one of the proof's mutants in it, and fails unless an attack then succeeds.
set -euo pipefail

mutant=$(realpath "${1:?usage: $0 MUTANT FOLDER}")
copy=$2
read -r _ changed _ < <(sed -n 2p "$mutant")

rm -rf "$copy"
mkdir -p "$copy/out"
cp -a . "$copy/source"
cp -a "$OUT"/{core,hacl,vendor} "$copy/out"
ln -s "$OUT"/{host.cpio,keys,share} "$copy/out"
cd "$copy/source"
sed -i -f "$mutant" "$changed"
export OUT=$copy/out
MAKEFLAGS='' make -s WARNINGS= "OUT=$OUT" "$OUT/kcore.bin" 2>"$copy/build.log"

if rig/run.sh probe &>"$copy/run.log" || ! grep -m 1 -o 'FAILED: [a-z_]*:[0-9]*:.*' "$copy/run.log" >"$copy/cause"; then
    echo "FAILED: no attack noticed $1; see $copy/run.log" >&2
    exit 1
fi
echo "ok: an attack gets through $(basename "$mutant" .sed): $(cut -c9- "$copy/cause")"
