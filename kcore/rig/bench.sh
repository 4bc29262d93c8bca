#!/usr/bin/env bash
# Compares KCore with stock KVM and pKVM on one emulated machine, whose clock counts instructions.
set -euo pipefail
cd "$(dirname "$0")"

export QEMU_ARGUMENTS='-icount shift=0,sleep=off' KCORE_TIMEOUT=3000

# compare SCRIPT UNIT MODE...
compare() {
    local script=$1 unit=$2 mode logs=()
    shift 2
    for mode; do
        MODE=$mode ./run.sh "$script" >/dev/null
        logs+=("$OUT/$script-$mode.log")
    done
    awk -v unit="$unit" -f compare.awk "${logs[@]}"
}

for part in ${BENCH:-micro workloads}; do
    case $part in
    micro) compare micro instructions kcore nvhe protected ;;
    workloads) compare workloads 'million instructions' kcore nvhe ;;
    profile) for mode in kcore nvhe; do MODE=$mode ./run.sh streams; done ;;
    *) echo "BENCH takes micro, workloads and profile, not $part" >&2 && exit 2 ;;
    esac
done
