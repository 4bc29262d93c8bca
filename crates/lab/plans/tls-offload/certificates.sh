# shellcheck shell=sh disable=SC2154
# Makes the server's keys and pages. handshake.sh makes the same page, to compare.
set -eu

openssl req -x509 -nodes -days 365 -subj /CN=skvm-lab -keyout rsa.key -out rsa.crt -newkey rsa:2048
openssl req -x509 -nodes -days 365 -subj /CN=skvm-lab -keyout ec.key -out ec.crt \
    -newkey ec -pkeyopt ec_paramgen_curve:prime256v1
umask 022
mkdir -p pages
seq "$bulk_bytes" | head -c "$bulk_bytes" >pages/bulk
echo >pages/small
