# shellcheck shell=sh source-path=SCRIPTDIR
# Where the guest and the host spend each TCP stream.
. /steps.sh

cp /share/programs/* /bin
options=
[ "${mode:?}" = kcore ] || options=--kvm
start 1 $options /share/tools.img
await 1 '^ready' || fail boot
inside 1 /stream || fail server
for work in 'to 16' 'from 64'; do
    # shellcheck disable=SC2086
    stream 10.0.1.2 $work
    inside 1 '/profile >/tmp/profile &'
    profile >profile.log &
    # shellcheck disable=SC2086
    stream 10.0.1.2 $work
    kill $!
    inside 1 'kill $! && wait && sort -rn /tmp/profile | head -n 20'
    wait $!
    echo "stream $work, guest:" && grep -v ^status 1.log
    echo "stream $work, host:" && sort -rn profile.log | head -n 20
done
stop 1
