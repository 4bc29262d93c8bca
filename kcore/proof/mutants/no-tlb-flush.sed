# An entry is removed, and stays in the TLBs.
# core/table.c core/table.c -wp-fct table_unmap
/^void table_unmap/,/^}/{/hw_flush_tlb/d}
