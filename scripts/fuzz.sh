#!/usr/bin/env bash
# Builds the fuzzers, and runs each that is named, or all, for some seconds of CPU time.
# With `keep` for the seconds, it adds to the kept corpus the fewest inputs that reach new code.
set -euo pipefail

if [[ ! ${1-} =~ ^([0-9]+|keep)$ ]]; then
    echo "usage: $0 SECONDS|keep [FUZZER...]" >&2
    exit 2
fi
seconds=$1
shift

cd "$(dirname "$0")/.."
kept=crates/fuzz/corpus
names=("$@")
((${#names[@]})) || mapfile -t names < <(ls "$kept")
for name in "${names[@]}"; do
    if [[ ! -d $kept/$name ]]; then
        echo "There is no fuzzer $name; $kept has a folder for each." >&2
        exit 2
    fi
done

flags=(-Zsanitizer=address -Cpasses=sancov-module)
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=("-Cllvm-args=-sanitizer-coverage-$option")
done
# Stable Rust ships AddressSanitizer, but takes its flag only with RUSTC_BOOTSTRAP.
# Naming the target keeps the flags from build scripts and macros.
host=$(rustc -vV | sed -n 's/^host: //p')
RUSTC_BOOTSTRAP=1 RUSTFLAGS=${flags[*]} \
    cargo build --locked --profile fuzz --target "$host" -p skvm-fuzz --features libfuzzer
target=${CARGO_TARGET_DIR:-target}
fuzzer=$target/$host/fuzz/skvm-fuzz

status=0
for name in "${names[@]}"; do
    work=$target/fuzzing/$name
    mkdir -p "$work/corpus"
    # The timeout is on the clock, and longer than the fuzzers' own patience with a stalled device.
    run=("$fuzzer" "--target=$name" -max_len=1024 -len_control=0 -timeout=200 "-artifact_prefix=$work/")
    if [[ $seconds == keep ]]; then
        run+=(-set_cover_merge=1 -use_counters=0 "$kept/$name" "$work/corpus")
    else
        run+=("--cpu-seconds=$seconds" -print_final_stats=1 -print_funcs=0 "$work/corpus" "$kept/$name")
    fi
    if ! "${run[@]}" &>"$work/log"; then
        grep -v '^#[0-9]' "$work/log" | tail -n 100
        echo "$name: found a fault; the input and the log are in $work"
        status=1
    elif [[ $seconds == keep ]]; then
        echo "$name: $(find "$kept/$name" -type f | wc -l) inputs are kept"
    else
        runs=$(sed -n 's/^stat::number_of_executed_units: *//p' "$work/log")
        edges=$(sed -n 's/^#.* cov: \([0-9]*\) .*/\1/p' "$work/log" | tail -n 1)
        echo "$name: no fault in $runs inputs and $seconds s of CPU time; $edges edges reached"
    fi
done
exit "$status"
