# Each target installs what it needs. docs/testing.md says what that is.

# Arguments for skvm-bench, as in `make bench BENCH=--help`.
BENCH ?=
# The fuzzers to run, or all; and the CPU time for each.
FUZZ ?=
FUZZ_SECONDS ?= 600
SOAK_SECONDS ?= 1800

TARGET = $(or $(CARGO_TARGET_DIR),target)
PYTHON_TOOLS = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/skvm/python/bin
SCRIPTS = .ci/run $(shell find scripts crates hw -name '*.sh') $(shell find packaging -type f -executable)

.PHONY: build deb run lint loom test test-full test-newer-qemu soak bench fuzz
.NOTPARALLEL:

build: setup-build
	cargo build --locked --release -p skvm

deb: setup-deb build
	packaging/deb/build.sh $(TARGET)/release/skvm $(TARGET)/deb

run: setup-run
	cargo run --locked --release -p skvm -- demo

lint: setup-lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck $(SCRIPTS)
	yamllint --strict -c packaging/.yamllint.yml packaging
	$(PYTHON_TOOLS)/ruff check --quiet --no-cache .
	$(PYTHON_TOOLS)/mypy --config-file packaging/mypy.ini --cache-dir $(TARGET)/mypy $(shell find packaging -name '*.py')
	$(MAKE) --no-print-directory -C hw lint

# The models need the crates built with loom's atomics, so they have a target folder of their own.
LOOM = --locked --target-dir $(TARGET)/loom -p skvm-iocore --test loom
loom: export RUSTFLAGS = --cfg skvm_loom
loom: setup-lint
	cargo clippy $(LOOM) -- -D warnings
	cargo test $(LOOM)

test: setup-test lint loom hw-test
	cargo test --locked --workspace
	$(MAKE) --no-print-directory kcore-test

test-full: setup-test lint loom hw-test-full
	cd packaging/ansible && ansible-lint --offline --strict -q
	cargo test --locked --workspace -- --include-ignored
	$(MAKE) --no-print-directory kcore-test-full

test-newer-qemu: setup-test
	scripts/with-newer-qemu.sh cargo test --locked --workspace --test guests -- --include-ignored

soak: setup-test
	SKVM_SOAK_SECONDS=$(SOAK_SECONDS) cargo test --locked --workspace --test soak -- --ignored --nocapture

bench: setup-bench
	cargo build --locked --release -p skvm -p skvm-bench
	$(if $(BENCH),,$(MAKE) --no-print-directory kcore-bench)
	$(TARGET)/release/skvm-bench $(BENCH)

fuzz: setup-fuzz
	scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZ)

# The targets of hw/Makefile, as in `make hw-size`.
hw-%: setup-hw
	$(MAKE) --no-print-directory -C hw $*

# Those of kcore/Makefile, as in `make kcore-run`.
kcore-%:
	$(MAKE) --no-print-directory -C kcore $*

setup-%:
	@scripts/setup.sh $*
