# shellcheck shell=sh disable=SC2154
# Writes the CPUs to measure on to the file `measured`, one a line.
set -eu

each() {
    echo "$1" | tr , '\n' | while IFS=- read -r first last; do
        [ -z "$first" ] || seq "$first" "${last:-$first}"
    done
}

read -r online </sys/devices/system/cpu/online
if [ -n "$measured_cpus" ]; then
    wanted=$(each "$measured_cpus")
elif [ "$isolated" = true ]; then
    wanted=$(each "$(cat /sys/devices/system/cpu/isolated)")
elif [ "$cpu_count" -gt 1 ]; then
    wanted=$(each "$cpus" | sed 1d)
else
    wanted=$cpus
fi
# Turning SMT off takes some of them away.
if ! each "$online" | grep -Fx "$wanted" >measured; then
    echo "no CPU to measure on is online, of $online; choose some with --set measured_cpus=LIST" >&2
    exit 77
fi
