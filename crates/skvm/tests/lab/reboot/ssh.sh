#!/bin/sh
# Stands in for ssh: whatever the name, it leads to this machine. The boot tools there only record.
exec env PATH="$BENCH/stubs:$PATH" sh
