# The contract, not the code, hands a guest x5 of VM 1. Noninterference must notice.
# core/trap.h proof/guests.c -wp-prop=words_agree
s/i == SYSTEM_OPERAND(SYNDROME) ? 0 :/i == SYSTEM_OPERAND(SYNDROME) ? vcpus[1][0].word[5] :/
