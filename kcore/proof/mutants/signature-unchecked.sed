# A VM boots whatever its signature.
# core/vm.c core/vm.c -wp-fct vm_boot -wp-prop=@ensures
s/if (!crypto_verify(\(.*\)))$/if (!crypto_verify(\1) \&\& 0)/
