# shellcheck shell=sh disable=SC2154
# Becomes nginx. In a user namespace there is no other user for its workers to change to.
set -eu

read -r _ _ users </proc/self/uid_map
[ "$users" -gt 1 ] || set -- -g 'user root;'
exec "$nginx" -p "$dir/" -c nginx.conf -e stderr "$@"
