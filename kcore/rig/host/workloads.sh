# shellcheck shell=sh source-path=SCRIPTDIR
# Each workload is a fixed amount of work. Its result is the milliseconds of five runs, in order,
# after one that warms the guest's memory.
. /steps.sh

now() {
    awk '/^now at/ { printf "%.0f", $3 / 1e6; exit }' /proc/timer_list
}

# timed NAME COMMAND...
timed() {
    name=$1
    shift
    : >spans
    "$@" >output.log || fail "$name"
    for _ in 1 2 3 4 5; do
        began=$(now)
        "$@" >output.log || fail "$name"
        echo $(($(now) - began)) >>spans
    done
    echo "result $name $(sort -n spans | xargs)"
}

serves_pages() {
    ab -q -n 150 -c 10 http://10.0.1.2:8080/page | grep 'Failed requests: *0'
}

hackbench_in_guest() {
    : >1.log
    echo 'hackbench -g 2 -l 40' >1.in
    until grep -q '^status' 1.log; do sleep 0.02; done
    grep '^status 0' 1.log
}

cp -r /share/tools/bin /share/tools/lib /
cp /share/programs/stream /bin
for pages in huge small; do
    options=
    [ "${mode:?}" = kcore ] || options=--kvm
    [ $pages = huge ] || options="$options --small-pages"
    # shellcheck disable=SC2086
    start 1 $options /share/tools.img
    await 1 '^ready' || fail boot
    inside 1 'mkdir -p /etc /var/lib/nginx; echo root:x:0:0::/: >/etc/passwd; echo root:x:0: >/etc/group'
    inside 1 'head -c 41984 /dev/urandom >/tmp/page && nginx -e stderr -c /nginx.conf && /stream' || fail servers
    timed "hackbench-$pages" hackbench_in_guest
    timed "tcp-to-guest-$pages" stream 10.0.1.2 to 16
    timed "tcp-from-guest-$pages" stream 10.0.1.2 from 64
    timed "nginx-$pages" serves_pages
    stop 1
done
