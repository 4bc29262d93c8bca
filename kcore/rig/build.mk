# The emulated machine, and what it boots. Its host sees $(SHARE) over 9p.

SHARE = $(OUT)/share
KEYS = $(OUT)/keys
IMAGES = short one two probe probe-move stranger unshared

.PHONY: rig
rig: $(OUT)/kcore.bin $(OUT)/host.cpio $(IMAGES:%=$(SHARE)/%.img)

do-run-short: rig
	@rig/misfits.sh
	@rig/run.sh short

do-run: rig $(SHARE)/tools.img $(SHARE)/tools-upgraded.img $(SHARE)/tools-other.img $(SHARE)/mover.img
	@rig/run.sh full second luks
	@rig/move.sh

# The mutants whose fault a host can use. Each must be noticed by the tests too.
USABLE = entry-overwritten first-page-checked device-still-maps smmu-changed-after-boot no-scrub \
	exit-leaks-register export-in-clear moved-vm-thaws

do-run-mutants: rig
	@rig/run.sh probe >/dev/null
	@set -e; for name in $(USABLE); do rig/mutant.sh proof/mutants/$$name.sed $(OUT)/run-mutants/$$name; done

do-bench: rig $(SHARE)/micro.img $(SHARE)/tools.img
	@rig/bench.sh

$(TARGET)/debug/skvm: $(wildcard ../crates/skvm/src/kcore/*)
	cargo build --locked --manifest-path ../Cargo.toml -p skvm
	@touch $@

$(OUT)/%/signing.key: | $(SKVM)
	@$(SKVM) kcore keygen $(@D) >/dev/null

$(OUT)/host.cpio: rig/pack.sh $(wildcard rig/host/*) $(OUT)/modules/built $(OUT)/kcore-vmm
	@rig/pack.sh $@ "virtio_pci 9pnet_virtio 9p tun" $(wildcard rig/host/*) $(OUT)/kcore-vmm \
		$(OUT)/modules/kserv/kserv.ko $(OUT)/modules/rig/hostile/hostile.ko

GUEST_FILES = $(wildcard rig/guest/*) $(OUT)/modules/guest/kcore_guest.ko $(OUT)/modules/rig/edu/edu.ko
$(OUT)/guest.cpio: rig/pack.sh $(wildcard rig/guest/*) $(OUT)/modules/built
	@rig/pack.sh $@ "virtio_mmio virtio_blk virtio_net" $(GUEST_FILES)

$(OUT)/bare/%.elf: rig/bare/%.S $(wildcard rig/bare/*.h) include/kcore/abi.h
	@mkdir -p $(@D)
	@$(CROSS)gcc -Iinclude -nostdlib -static -Wl,-Ttext=0x40200000,--build-id=none -o $@ $<

# Skipping the self-tests of ciphers and of tracing saves most of an emulated boot.
QUICK_BOOT = quiet panic=-1 cryptomgr.notests initcall_blacklist=init_kprobe_trace,tracer_init_tracefs
export QUICK_BOOT
sign = @mkdir -p $(@D) && $(SKVM) kcore sign --output $@ --key $(filter %.key,$^)
sign_linux = $(sign) --kernel $(DEBIAN)/Image --initrd $< --cmdline "console=ttyS0 $(QUICK_BOOT) $1"

$(SHARE)/short.img: $(OUT)/guest.cpio $(KEYS)/signing.key
	$(call sign_linux,address=10.0.1.2) --memory 160 --vcpus 2

$(SHARE)/one.img: $(OUT)/guest.cpio $(KEYS)/signing.key
	$(call sign_linux,address=10.0.1.2) --memory 160 --vcpus 2 --export snapshot --identity web

$(SHARE)/two.img: $(OUT)/guest.cpio $(KEYS)/signing.key
	$(call sign_linux,address=10.0.2.2) --memory 160

$(SHARE)/mover.img: $(OUT)/guest.cpio $(KEYS)/signing.key
	$(call sign_linux,address=10.0.1.2) --memory 160 --export move

$(SHARE)/probe.img: $(OUT)/bare/probe.bin $(KEYS)/signing.key
	$(sign) --kernel $< --memory 4 --export snapshot

$(SHARE)/probe-move.img: $(OUT)/bare/probe.bin $(KEYS)/signing.key
	$(sign) --kernel $< --memory 4 --export move

$(SHARE)/unshared.img: $(OUT)/bare/unshared.bin $(KEYS)/signing.key
	$(sign) --kernel $< --memory 4

$(SHARE)/stranger.img: $(OUT)/bare/probe.bin $(OUT)/other-keys/signing.key
	$(sign) --kernel $< --memory 4

$(OUT)/bare/micro.elf: rig/bare/micro-start.S rig/bare/micro.c rig/bare/bare.h
	@mkdir -p $(@D)
	@$(CROSS)gcc $(BARE) $(WARNINGS) -mstrict-align -nostdlib -static \
		-Wl,-N,-Ttext=0x40200000,--build-id=none,--no-warn-rwx-segments -o $@ $(filter-out %.h,$^)

$(SHARE)/micro.img: $(OUT)/bare/micro.bin $(KEYS)/signing.key
	$(sign) --kernel $< --memory 8 --vcpus 2

# Debian's own programs, for LUKS, moves and the benchmarks. The host runs its clients from the share.
$(SHARE)/tools/fetched: rig/tools.sh $(DEBIAN)/root/bin/busybox
	@rig/tools.sh $(@D)
	@touch $@

PROGRAMS = $(SHARE)/programs/stream $(SHARE)/programs/profile
$(SHARE)/programs/%: rig/tools/%.c
	@mkdir -p $(@D)
	@$(CROSS)gcc -O2 -static $(WARNINGS) -o $@ $<

$(OUT)/tools.cpio: $(OUT)/guest.cpio $(SHARE)/tools/fetched rig/tools/nginx.conf $(PROGRAMS)
	@rig/pack.sh $@ "virtio_mmio virtio_blk virtio_net dm-crypt aes-ce-blk algif_skcipher" \
		$(GUEST_FILES) rig/tools/nginx.conf $(PROGRAMS) $(SHARE)/tools/.

$(SHARE)/tools.img: $(OUT)/tools.cpio $(KEYS)/signing.key
	$(call sign_linux,address=10.0.1.2) --memory 256 --vcpus 2 --identity database

$(SHARE)/tools-upgraded.img: $(OUT)/tools.cpio $(KEYS)/signing.key
	$(call sign_linux,address=10.0.1.2 upgraded=yes) --identity database

$(SHARE)/tools-other.img: $(OUT)/tools.cpio $(KEYS)/signing.key
	$(call sign_linux,address=10.0.2.2) --identity mail
