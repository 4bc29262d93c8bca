# shellcheck shell=sh disable=SC2154
# Runs `skvm lab probe`. A remote machine need not have skvm for the other cases.
if ! command -v "$skvm" >/dev/null; then
    echo "skvm is not installed on $host; install it there" >&2
    exit 77
fi
exec "$skvm" lab probe "$@"
