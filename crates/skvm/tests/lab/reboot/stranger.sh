#!/bin/sh
# Stands in for cat and readlink, so that this machine seems another: no container, and with no VM.
case $1 in
/proc/sys/kernel/random/boot_id | /proc/version) echo another ;;
/proc/self/ns/pid) echo 'pid:[4026531836]' ;;
/proc/[0-9]*/comm) ;;
*) PATH=/usr/bin:/bin exec "${0##*/}" "$@" ;;
esac
