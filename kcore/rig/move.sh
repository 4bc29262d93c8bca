#!/usr/bin/env bash
# Runs both ends of a move at once, since a ticket lasts only while its machine is on.
set -euo pipefail
cd "$(dirname "$0")"

rm -f "$OUT"/share/{*.disk,*.moved*}
# In a process group of its own, the destination can be ended whole if the source fails.
set -m
./run.sh arrive &
destination=$!
set +m
trap 'kill -- "-$destination" 2>/dev/null || true' EXIT
./run.sh move
wait "$destination"
