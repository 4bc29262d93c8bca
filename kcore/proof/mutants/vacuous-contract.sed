# A precondition that nothing meets would prove anything. A smoke test must notice.
# core/smmu.h core/smmu.c smoke -wp-fct smmu_attach
s/HOST <= who <= CORE;/CORE < who <= HOST;/
