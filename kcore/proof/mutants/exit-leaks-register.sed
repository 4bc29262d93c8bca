# An idle exit carries x5.
# core/guest.c core/guest.c -wp-fct on_wait
s/KCORE_EXIT_IDLE, deadline, 0, 0/KCORE_EXIT_IDLE, deadline, REG(5), 0/
