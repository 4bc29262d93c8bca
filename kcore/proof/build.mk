# The slowest files come first, so that both CPUs stay busy to the end.
SLOW = core/guest.c core/export.c proof/runs.c proof/guests.c core/vm.c
PROOFS = $(SLOW) $(filter-out $(SLOW) proof/trusted.c,$(PROVED) $(wildcard proof/*.c))
export WHY3CONFIG = $(OUT)/why3.conf
PROOF_INPUTS = $(CORE_HEADERS) proof/integrity.h proof/wp.sh $(WHY3CONFIG)

do-prove: $(PROOFS:%=$(OUT)/proofs/%.proved) $(PROVED:%=$(OUT)/proofs/%.not-vacuous) \
		$(OUT)/proofs/proof/runs.c.not-vacuous $(OUT)/proofs/proof/trusted.c.returns
	@proof/nothing-admitted.sh

$(WHY3CONFIG): proof/brief-z3.conf
	@mkdir -p $(@D)
	@rm -f $@
	@why3 config detect >/dev/null 2>&1
	@sed -i 's|^path = ".*/z3"|path = "$(CURDIR)/proof/z3.sh"|' $@
	@cat $< >>$@

$(OUT)/proofs/%.proved: % $(PROOF_INPUTS)
	@mkdir -p $(@D)
	@proof/wp.sh $< $@.log
	@touch $@

# Preconditions and loop invariants that nothing meets.
$(OUT)/proofs/%.not-vacuous: % $(PROOF_INPUTS)
	@mkdir -p $(@D)
	@proof/wp.sh $< $@.log smoke -wp-no-smoke-dead-code -wp-no-smoke-dead-call
	@touch $@

# Trusted contracts that nothing meets.
$(OUT)/proofs/%.returns: % $(PROOF_INPUTS)
	@mkdir -p $(@D)
	@proof/wp.sh $< $@.log smoke -wp-no-smoke-dead-code
	@touch $@

do-models: $(patsubst %,$(OUT)/%/checked,$(wildcard proof/models/*.pml))

$(OUT)/%.pml/checked: %.pml proof/model.sh
	@proof/model.sh $< $(@D)
	@touch $@

do-mutants: $(patsubst %,$(OUT)/%/rejected,$(wildcard proof/mutants/*.sed))

$(OUT)/%.sed/rejected: %.sed proof/mutant.sh $(PROOFS) $(PROOF_INPUTS)
	@proof/mutant.sh $< $(@D)
	@touch $@
