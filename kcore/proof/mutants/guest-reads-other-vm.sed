# A read of a debug register gives a guest x5 of VM 1.
# core/guest.c core/guest.c -wp-fct on_system_register -wp-prop=@ensures
s/REG(SYSTEM_OPERAND(syndrome)) = 0;/REG(SYSTEM_OPERAND(syndrome)) = vcpus[1][0].word[5];/
