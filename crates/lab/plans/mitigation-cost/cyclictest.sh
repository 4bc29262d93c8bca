# shellcheck shell=sh disable=SC2154
# A thread on each measured CPU. Its JSON states its unit, and leaves out the empty bins.
set -eu

if ! chrt --fifo 95 true 2>/dev/null; then
    echo "cyclictest needs a real-time priority; run as root, or raise \`ulimit -r\` to 95" >&2
    exit 77
fi
set -- --histogram "$histogram_us"
if [ "$nanoseconds" = true ]; then
    if [ "$histogram_us" -gt 1000 ]; then
        echo "cyclictest has at most a million bins; lower histogram_us, or --set nanoseconds=false" >&2
        exit 1
    fi
    set -- --nsecs --histogram "$((histogram_us * 1000))"
fi
list=$(paste -sd, measured)
# It takes only CPUs that it is allowed on, and isolated ones are not among those at first.
taskset -c "$cpus,$list" cyclictest --quiet --mlockall --priority 95 --affinity="$list" \
    --threads="$(wc -l <measured)" --interval "$interval_us" --distance 0 --duration "$seconds" \
    --histfile=/dev/null --json=cyclictest.json "$@" >&2
cat cyclictest.json
