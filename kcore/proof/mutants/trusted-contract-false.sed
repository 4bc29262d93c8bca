# A trusted function promises the impossible, which would prove anything.
# core/trusted/hw.h proof/trusted.c smoke -wp-no-smoke-dead-code
s/ensures REG(R_AWAITED) == \\old(REG(R_AWAITED));/ensures \\false;/
