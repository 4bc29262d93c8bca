# An export seals the machine's keys in place of the VM's frame.
# core/export.c core/export.c -wp-fct read_record -wp-prop=@ensures
s/^\tread_frame(p);/\tread_frame(KEYS_AT \/ PAGE);/
