# shellcheck shell=sh
# `echo.sh serve` sends back all that it gets. `echo.sh ADDRESS` checks that with random bytes.
set -eu

[ "$1" != serve ] || exec socat TCP4-LISTEN:7,fork,reuseaddr EXEC:cat,nofork
head -c 4194304 /dev/urandom >sent
socat -t 60 - "TCP4:$1:7" <sent >returned
cmp sent returned >&2
