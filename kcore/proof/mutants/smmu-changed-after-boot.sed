# The host can point a device at a VM that has booted.
# core/vm.c core/vm.c -wp-fct can_assign
s/if (!vm_in_phase(vm, LOADING) || vms/if (!(vm_in_phase(vm, LOADING) || vm_in_phase(vm, RUNNING)) || vms/
