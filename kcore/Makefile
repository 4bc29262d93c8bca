# KCore, KServ, their proofs and their rig. Each target installs or downloads what it needs.

TARGET ?= $(abspath $(or $(CARGO_TARGET_DIR),../target))
OUT ?= $(TARGET)/kcore
DEBIAN ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/skvm/kcore/debian
SKVM ?= $(TARGET)/debug/skvm
export OUT DEBIAN SKVM

MAKEFLAGS += --jobs=$(shell nproc) --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:

GOALS = build lint prove models mutants run-short run run-mutants bench test test-full
.PHONY: $(GOALS) $(GOALS:%=do-%)

$(GOALS):
	@../scripts/setup.sh kcore
	@$(MAKE) do-$@

do-build: $(OUT)/kcore.bin $(OUT)/kcore-vmm $(OUT)/modules/built

# An emulated machine has deadlines, so it does not share the CPUs with the provers.
do-test: do-lint do-prove do-models rig
	@$(MAKE) do-run-short

do-test-full: do-test
	@$(MAKE) do-run
	@$(MAKE) do-run-mutants
	@$(MAKE) do-mutants

include core/build.mk proof/build.mk rig/build.mk

do-lint:
	@shellcheck -x $(shell find . -name '*.sh')
	@scripts/count-lines.sh
