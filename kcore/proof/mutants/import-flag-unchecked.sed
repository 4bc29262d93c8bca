# The host may import a private frame as a granted one.
# core/export.c core/export.c -wp-fct import_record -wp-prop=@requires
s/crypto_open(vm, record, flag)/crypto_open(vm, record, 0)/
