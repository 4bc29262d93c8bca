# shellcheck shell=dash
# Functions for guests with RDMA. mod.rs puts them together.

# await_device NAME GID_INDEX
await_device() {
    local port=/sys/class/infiniband/$1/ports/1
    until grep -qs ACTIVE "$port/state" && grep -qs :ffff: "$port/gids/$2"; do
        usleep 50000
    done
}

# start COMMAND: runs it as the guest's one background job.
start() {
    rm -f /tmp/job.status
    {
        local status=0
        sh -c "echo \$\$ >/tmp/job.pid; exec env $1" >/tmp/job.log 2>&1 || status=$?
        echo "$status" >/tmp/job.ended
        mv /tmp/job.ended /tmp/job.status
    } &
}

# await_listener: returns once the job listens, and fails if it has ended instead.
await_listener() {
    until grep -qs ' 0A ' /proc/net/tcp /proc/net/tcp6 ||
        rdma resource show cm_id | grep LISTEN >/dev/null; do
        if [ -e /tmp/job.status ]; then
            cat /tmp/job.log
            return 1
        fi
        usleep 50000
    done
}

# finish: waits for the job, prints its output, and has its exit status.
finish() {
    until [ -e /tmp/job.status ]; do
        usleep 20000
    done
    cat /tmp/job.log
    return "$(cat /tmp/job.status)"
}

# abandon: kills the job, and prints its output.
abandon() {
    [ -e /tmp/job.status ] || kill -9 "$(cat /tmp/job.pid)" || true
    finish || true
}
