# A guest starts a vCPU past the last.
# core/guest.c core/guest.c -wp-fct on_cpu_on -wp-prop=rte
s/if (other >= VCPUS ||/if (other > VCPUS ||/
