# The contract, not the code, lets a VM that has been moved run again. The rules of a move must notice.
# core/export.h proof/moves.c -wp-prop=moves_under_thaws
s/in_phase(vm, FROZEN) && vms\[vm\].exportable != KCORE_POLICY_MOVE,/in_phase(vm, FROZEN),/
