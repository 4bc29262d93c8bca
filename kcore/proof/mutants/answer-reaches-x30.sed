# An idle exit opens x30 to the host's answer.
# core/guest.c core/guest.c -wp-fct on_wait -wp-prop=@ensures
s/return leave(KCORE_EXIT_IDLE/REG(R_AWAITED) = 31; &/
