# On the way into a guest, x5 is copied to a frame of the host.
# core/run.c core/run.c -wp-fct run_until_trap -wp-prop=only_prepared
s/vcpu_prepare(vm, c);/& ram[0x50000][0] = REG(5);/
