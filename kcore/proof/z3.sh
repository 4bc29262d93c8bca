#!/bin/sh
# Z3 does not count the steps of some searches, so its limit on steps alone would not end them.
# The slowest goal that it proves takes under 5 s on the machine where this limit was set.
exec prlimit --cpu=24 --core=0 z3 "$@"
