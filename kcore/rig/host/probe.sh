# shellcheck shell=sh source-path=SCRIPTDIR
# The attacks that need no Linux guest, for trying a mutant of the core.
. /steps.sh

attack_the_probe
check "a storm of hypercalls breaks nothing" resists storm seed=1 calls=30000
