#!/bin/sh
# Z3 does not count the steps of some searches, so its limit on steps alone would not end them.
exec prlimit --cpu=8 --core=0 z3 "$@"
