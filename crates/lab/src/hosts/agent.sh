# shellcheck shell=sh disable=SC2030,SC2031,SC2154
# The lab's end on a host: a POSIX shell that reads this file, and then each request, from its
# standard input. agent.rs is the other end, and first sets token, tag, campaign, lab and lease.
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

# The same for one that may take long. Meanwhile this shell takes `beat`.
answer_later() {
    answer "$@" &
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
    SKVM_LAB_FOLDER=$state setsid sh "$1" </dev/null >"$1.out" 2>"$1.err" 7<"$state/owner" &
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

# Ends the processes that have left their job's session, as a daemon does. Some, such as nginx,
# overwrite the variable that marks them, and others close the descriptor.
sweep() {
    # shellcheck disable=SC2046 # the names have no spaces
    set -- $(grep -slzxF "SKVM_LAB_FOLDER=$state" /proc/[0-9]*/environ) \
        $(find /proc/[0-9]*/fd/7 -maxdepth 0 -lname "$state/owner" 2>/dev/null)
    for file; do
        file=${file#/proc/}
        kill -s KILL "${file%%/*}" 2>/dev/null
    done
    rm -f "$state"/*.job.pid
}

# note_undo NAME SCRIPT: before the change is made. Names sort in the order of one lab's changes.
note_undo() {
    printf '%s\n' "$2" >"$state/$1.undo" && { sync "$state/$1.undo" "$state" 2>/dev/null || :; }
}

# undo FILE: once, whoever else tries. One that fails is kept, with all that it may need.
undo() (
    flock 8
    [ -e "$1" ] || return 0
    if timeout -s KILL 300 sh "$1" </dev/null >"$1.out" 2>&1 8>&-; then
        rm -f "$1" "$1.out"
    else
        read -r what <"$1"
        echo "${what#\# } was not undone: $(tail -n 3 "$1.out"); put that back by hand, and remove ${1%/*}" >&2
        return 1
    fi
) 8>"${1%/*}/lock"

undo_own() {
    undo "$state/$1.undo"
}

# Prints the changes that these folders note, the last one first.
changes() {
    for folder; do
        for file in "$folder"/*.undo; do
            [ ! -e "$file" ] || echo "${file##*/} $file"
        done
    done | sort -r | cut -d ' ' -f 2-
}

# Whether a folder is an agent's of this user. Sets its_boot, its_tag, its_campaign and its_lab.
is_agents() {
    # shellcheck disable=SC3067 # every shell has -O
    [ ! -L "$1" ] && [ -O "$1" ] &&
        { { read -r its_boot && read -r its_tag && read -r its_campaign && read -r its_lab; } <"$1/owner"; } 2>/dev/null
}

# Namespaces share a kernel, so one may have saved a setting as another had changed it. Whether such
# a neighbour has yet to undo a change that came after that of FILE.
must_wait() {
    [ "$lease" = 0 ] || return
    for other in "${state%.*}".*; do
        { is_agents "$other" && [ "$its_lab" = "$lab" ] && lives "$other/agent.pid"; } || continue
        [ "$other" = "$state" ] || [ "$(changes "$state" "$other" | grep -m 1 -e "^$other/" -e "^$1")" = "$1" ] || return 0
    done
    return 1
}

# The end of this agent. What cannot be undone is left for the next one to try again, and to tell of.
leave() {
    trap '' HUP INT PIPE TERM
    stop '*'
    changes "$state" | while read -r change; do
        tries=3000
        while must_wait "$change" && [ $((tries -= 1)) -gt 0 ]; do
            sleep 0.1
        done
        undo "$change"
    done
    sweep
    [ -n "$(changes "$state")" ] || rm -rf "$state"
} </dev/null >/dev/null 2>&1

# Clears up after this host's agents that have died, and after those whose campaign is now ours.
inherit() (
    own=$state
    set --
    for state in "${own%.*}".*; do
        { [ "$state" != "$own" ] && is_agents "$state" && [ "$its_tag" = "$tag" ]; } || continue
        [ "$its_boot" = "$boot" ] || rm -f "$state"/*.pid
        if lives "$state/agent.pid"; then
            [ "$its_campaign" = "$campaign" ] || continue
            [ "$its_lab" != "$lab" ] || [ "$lease" != 0 ] || continue
            kill -s KILL "$pid"
        fi
        ! lives "$state/keeper.pid" || kill -s KILL "$pid"
        stop '*'
        set -- "$@" "$state"
    done
    [ $# = 0 ] || changes "$@" | while read -r change; do
        undo "$change"
    done
    for state; do
        sweep
        [ -n "$(changes "$state")" ] || rm -rf "$state"
    done
    [ $# = 0 ] || [ -z "$(changes "$@")" ]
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
    for program in setsid flock timeout; do
        command -v "$program" >/dev/null || { echo "it has no $program" >&2 && return 1; }
    done
    printf %s "$state/work"
}

# /var/tmp outlasts a boot. A server that changes its user must still reach its files.
state=$(mktemp -d "${SKVM_LAB_TMP:-/var/tmp}/skvm-lab.XXXXXX") && mkdir -m 755 "$state/work" &&
    chmod 711 "$state" && state=$(cd "$state" && pwd -P) || exit
trap finish EXIT
trap exit HUP INT PIPE TERM
read -r stat </proc/$$/stat
echo "$stat" >"$state/agent.pid"
printf '%s\n' "$boot" "$tag" "$campaign" "$lab" >"$state/owner"
find_libraries
if [ "$lease" != 0 ]; then
    keep </dev/null >/dev/null 2>&1 &
fi
