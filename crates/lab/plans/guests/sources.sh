# shellcheck shell=sh disable=SC2154
# Makes data/sources, in which `make` builds. It ends by building one file, so that no timed run
# is the first to read the compiler.
set -eu

mkdir data/sources
if [ -n "$kernel_source" ]; then
    # These have data files, which they would not find if the lab had only unpacked them.
    for program in flex bison bc; do
        command -v "$program" >/dev/null || { echo "Linux needs flex, bison and bc; install them" >&2 && exit 77; }
    done
    tar -x -f "$kernel_source" -C data/sources --strip-components=1 --no-same-owner
    make -s -C data/sources allnoconfig
    make -s -C data/sources -j "$cpu_count" init/main.o
else
    cp units.mk data/sources/Makefile
    for number in $(seq "$files"); do
        cp unit.c "data/sources/unit$number.c"
    done
    make -s -C data/sources unit1.o
fi
sync -f data
