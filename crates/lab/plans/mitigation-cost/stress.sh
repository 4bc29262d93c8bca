# shellcheck shell=sh disable=SC2154
# stress.sh start|ready: a stress-ng on each measured CPU, since nothing balances isolated ones.
set -eu

while read -r cpu; do
    if [ "$1" = ready ]; then
        grep -qs 'dispatching hogs' "stress-$cpu.log"
    else
        # Should one end early, so does this service, and the run fails.
        # shellcheck disable=SC2086 # several arguments
        { taskset -c "$cpu" stress-ng $stressors --log-file "stress-$cpu.log" || :; kill $$; } &
    fi
done <measured
wait
