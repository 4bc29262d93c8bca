# A VM that has been moved runs again where it was.
# core/export.c core/export.c -wp-fct export_thaw -wp-prop=@ensures
s/ || vms\[vm\].exportable == KCORE_POLICY_MOVE)$/)/
