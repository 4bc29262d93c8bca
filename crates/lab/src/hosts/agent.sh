# shellcheck shell=sh disable=SC2030,SC2031,SC2154
# The lab's end on a host: a POSIX shell that reads this file, and then each request, from its
# standard input. agent.rs is the other end, and first sets token, tag, campaign and lease.
#
# All that it starts and changes is noted in its folder. That is stopped and undone when its input
# ends, when the lab is silent for too long, or else by the next agent on this host.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/skvm/lab-tools-v1
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin:$tools/usr/bin:$tools/usr/sbin:$tools/bin:$tools/sbin
export PATH LC_ALL=C
read -r boot </proc/sys/kernel/random/boot_id

find_libraries() {
    for folder in "$tools"/usr/lib/*-linux-* "$tools"/lib/*-linux-* "$tools/usr/lib"; do
        [ ! -d "$folder" ] || case :${LD_LIBRARY_PATH-}: in
        *:"$folder":*) ;;
        *) export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder" ;;
        esac
    done
}

# reply STATUS FILES: that, the CPU time of this shell's children, FILES.out and FILES.err.
reply() {
    printf '\n%s %s\n' "$token" "$1"
    times
    echo "$token"
    [ ! -s "$2.out" ] || head -c 16777217 "$2.out"
    printf '\n%s\n' "$token"
    [ ! -s "$2.err" ] || tail -c 65536 "$2.err"
    printf '\n%s\n' "$token"
}

# Runs one of the functions below, and replies.
answer() {
    "$@" </dev/null >"$state/own.out" 2>"$state/own.err"
    reply $? "$state/own"
}

# Whether the process whose /proc/PID/stat is in this file still runs. Sets pid.
lives() {
    { read -r noted <"$1"; } 2>/dev/null || return
    pid=${noted%% *}
    { read -r found <"/proc/$pid/stat"; } 2>/dev/null || return
    # shellcheck disable=SC2086 # the fields after the name; the twentieth is the time of its start
    set -- ${noted##*) }
    noted=${20}
    # shellcheck disable=SC2086
    set -- ${found##*) }
    [ "$noted" = "${20}" ] && [ "$1" != Z ]
}

# write_job NAME SCRIPT. A job whose file has gone was stopped before it began.
write_job() {
    # shellcheck disable=SC2016
    printf '%s\n' 'read -r stat </proc/$$/stat; echo "$stat" >"$0.pid"; [ -e "$0" ] || exit' \
        "$2" >"$state/$1.job"
}

# Runs a job in a session of its own, and ends what it leaves of that.
supervise() {
    SKVM_LAB_FOLDER=$state setsid sh "$1" </dev/null >"$1.out" 2>"$1.err" &
    wait $! 2>/dev/null
    status=$?
    kill -s KILL -- -$! 2>/dev/null
    return "$status"
}

# run SCRIPT: replies when it ends. Meanwhile this shell takes `beat` and `stop`.
run() {
    write_job step "$1"
    { supervise "$state/step.job"; reply $? "$state/step.job"; } &
}

# serve NUMBER SCRIPT. The end of an earlier service of that number is written to a file that has gone.
serve() {
    write_job "service-$1" "$2"
    rm -f "$state/service-$1.job.ended"
    : >"$state/service-$1.job.ended"
    { supervise "$state/service-$1.job"; echo $?; } >>"$state/service-$1.job.ended" 2>/dev/null &
}

# Fails, with the last words of service NUMBER, if it has ended.
is_serving() {
    read -r status <"$state/service-$1.job.ended" || return 0
    tail -q -n 5 "$state/service-$1.job.out" "$state/service-$1.job.err" >&2
    echo "$status"
    return 1
}

# Prints the number of each service's session.
sessions() {
    for file in "$state"/service-*.job.pid; do
        ! lives "$file" || echo "$pid"
    done
}

# stop PATTERN: asks those jobs to end, and after five seconds makes them.
stop() {
    # shellcheck disable=SC2086 # a pattern
    rm -f "$state"/$1.job
    for file in "$state"/$1.job.pid; do
        ! lives "$file" || kill -s TERM -- "-$pid" 2>/dev/null
    done
    tries=250
    for file in "$state"/$1.job.pid; do
        while lives "$file"; do
            [ $((tries -= 1)) -gt 0 ] || kill -s KILL -- "-$pid" 2>/dev/null
            [ "$tries" -gt -250 ] || break
            sleep 0.02
        done
    done
}

# Ends the processes that have left their job's session, as a daemon does.
sweep() {
    # shellcheck disable=SC2013 # the names have no spaces
    for file in $(grep -slzxF "SKVM_LAB_FOLDER=$state" /proc/[0-9]*/environ); do
        file=${file#/proc/}
        kill -s KILL "${file%/*}" 2>/dev/null
    done
    return 0
}

# note_undo NAME SCRIPT: before the change is made. Names sort in the order of the changes.
note_undo() {
    printf '%s\n' "$2" >"$state/$1.undo" && { sync "$state/$1.undo" "$state" 2>/dev/null || :; }
}

# unwind PREFIX: undoes those changes, the last one first. One that fails is left as NAME.failed.
unwind() {
    names='' result=0
    for file in "$state/$1"*.undo; do
        [ ! -e "$file" ] || names="${file##*/} $names"
    done
    for name in $names; do
        if timeout -s KILL 300 sh "$state/$name" </dev/null >"$state/undo.out" 2>&1; then
            rm -f "$state/$name"
        else
            read -r what <"$state/$name"
            echo "${what#\# } was not undone: $(tail -n 3 "$state/undo.out")" >&2
            mv "$state/$name" "$state/${name%.undo}.failed"
            result=1
        fi
    done
    return "$result"
}

# settle PREFIX: stops all jobs, and undoes those changes.
settle() {
    stop '*'
    unwind "$1"
    sweep
    rm -f "$state"/*.job.pid
    return "$result"
}

# For when nobody listens. What fails is left for the next agent to try again, and to tell of.
leave() {
    trap '' HUP INT PIPE TERM
    if settle ''; then
        rm -rf "$state"
    else
        for file in "$state"/*.failed; do
            mv "$file" "${file%.failed}.undo"
        done
    fi
} </dev/null >/dev/null 2>&1

# Clears up after this host's agents that have died, and after one whose campaign is now ours.
inherit() (
    own=$state
    for state in "${own%.*}".*; do
        # shellcheck disable=SC3067 # every shell has -O
        { [ "$state" != "$own" ] && [ ! -L "$state" ] && [ -O "$state" ]; } || continue
        { { read -r its_boot && read -r its_tag && read -r its_campaign; } <"$state/owner"; } 2>/dev/null || continue
        [ "$its_tag" = "$tag" ] || continue
        [ "$its_boot" = "$boot" ] || rm -f "$state"/*.pid
        if lives "$state/agent.pid"; then
            [ "$its_campaign" = "$campaign" ] || continue
            kill -s KILL "$pid"
        fi
        ! lives "$state/keeper.pid" || kill -s KILL "$pid"
        settle ''
        rm -rf "$state"
    done
    return 0
)

beat() {
    : >"$state/beat"
}

# A cut cable ends no input, so this waits for the lab's beats to stop.
keep() {
    trap '' HUP
    read -r stat </proc/self/stat
    echo "$stat" >"$state/keeper.pid"
    while sleep "$lease" && [ -e "$state/beat" ]; do
        rm -f "$state/beat"
    done
    ! lives "$state/agent.pid" || kill -s KILL "$pid"
    leave
}

finish() {
    ! lives "$state/keeper.pid" || kill -s KILL "$pid"
    leave
}

# put NAME TEXT
put() {
    printf %s "$2" >"$state/work/$1"
}

has() {
    find_libraries
    # A new shell, which has none of these functions.
    sh -c 'command -v -- "$0"' "$1"
}

tools_folder() {
    printf %s "$tools"
}

cpu_times() {
    read -r line </proc/stat && echo "$line"
}

# Prints the CPUs that are online, and on the next line those that jobs may use.
allowed_cpus() {
    read -r line </sys/devices/system/cpu/online
    echo "$line"
    sed -n 's/^Cpus_allowed_list:[[:space:]]*//p' /proc/self/status
}

# Prints the folder for the plan's files.
hello() {
    for program in setsid timeout; do
        command -v "$program" >/dev/null || { echo "it has no $program" >&2 && return 1; }
    done
    inherit
    printf %s "$state/work"
}

# /var/tmp outlasts a boot. A server that changes its user must still reach its files.
state=$(mktemp -d "${SKVM_LAB_TMP:-/var/tmp}/skvm-lab.XXXXXX") && mkdir -m 755 "$state/work" &&
    chmod 711 "$state" || exit
trap finish EXIT
trap exit HUP INT PIPE TERM
read -r stat </proc/$$/stat
echo "$stat" >"$state/agent.pid"
printf '%s\n' "$boot" "$tag" "$campaign" >"$state/owner"
find_libraries
if [ "$lease" != 0 ]; then
    keep </dev/null >/dev/null 2>&1 &
fi
