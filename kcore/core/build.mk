CROSS = aarch64-linux-gnu-
WARNINGS = -Wall -Wextra -Werror
# `ram` is an array at address 0. A loop must not become memset, whose bytes would tear an entry.
BARE = -O2 -g -ffreestanding -fno-pie -fno-stack-protector -mgeneral-regs-only -mno-outline-atomics \
	-fno-delete-null-pointer-checks -fno-tree-loop-distribute-patterns -fno-strict-aliasing \
	-fno-asynchronous-unwind-tables -ffunction-sections -fdata-sections -Iinclude

HACL = $(OUT)/vendor/libcrux-hacl/c
HACL_FLAGS = -DHACL_CAN_COMPILE_UINT128 \
	$(addprefix -isystem $(HACL)/,include config karamel/include karamel/krmllib/dist/minimal)
HACL_PARTS = Ed25519 Curve25519_51 Hash_SHA2 HMAC HKDF AEAD_Chacha20Poly1305 Chacha20 MAC_Poly1305

# state.c defines variables and no function, so there is nothing in it to prove.
PROVED = $(filter-out core/state.c,$(wildcard core/*.c))
TRUSTED = $(wildcard core/trusted/*.c) core/trusted/entry.S core/trusted/switch.S
CORE_HEADERS = $(wildcard core/*.h core/trusted/*.h) include/kcore/abi.h
CORE_OBJECTS = $(patsubst %,$(OUT)/%.o,$(PROVED) core/state.c $(TRUSTED)) $(HACL_PARTS:%=$(OUT)/hacl/%.o)

$(OUT)/vendor/fetched: hacl/Cargo.lock
	@cargo vendor --quiet --locked --manifest-path hacl/Cargo.toml $(@D) >/dev/null
	@touch $@

$(OUT)/hacl/%.o: $(OUT)/vendor/fetched core/build.mk
	@mkdir -p $(@D)
	@$(CROSS)gcc $(BARE) $(HACL_FLAGS) -g0 -fbuiltin -c -o $@ $(HACL)/src/Hacl_$*.c

# A label names a state for the proofs.
$(OUT)/core/%.o: core/% $(CORE_HEADERS) core/build.mk $(OUT)/vendor/fetched
	@mkdir -p $(@D)
	@$(CROSS)gcc $(BARE) $(HACL_FLAGS) $(WARNINGS) -Wno-unused-label -c -o $@ $<

$(OUT)/kcore.lds: core/trusted/kcore.lds.S $(CORE_HEADERS)
	@mkdir -p $(@D)
	@$(CROSS)cpp -P -Iinclude -o $@ $<

$(OUT)/kcore.elf: $(OUT)/kcore.lds $(CORE_OBJECTS)
	@$(CROSS)ld --gc-sections -z noexecstack -o $@ -T $^

$(OUT)/%.bin: $(OUT)/%.elf
	@$(CROSS)objcopy -O binary $< $@

$(OUT)/kcore-vmm: $(wildcard vmm/* include/kcore/*)
	@mkdir -p $(@D)
	@$(CROSS)gcc -O2 -static -pthread -D_GNU_SOURCE -Iinclude $(WARNINGS) -o $@ $(filter %.c,$^)

$(DEBIAN)/root/bin/busybox:
	@scripts/fetch-debian.sh $(DEBIAN) busybox-static

# The kernel builds a module beside its source, so it gets a copy.
MODULES = kserv guest rig/hostile rig/edu
$(OUT)/modules/built: $(wildcard $(MODULES:%=%/*) include/kcore/* rig/bare/*.h) $(DEBIAN)/root/bin/busybox
	@mkdir -p $(@D)
	@cp -ru --parents $(MODULES) include rig/bare $(@D)
	@echo 'obj-m := $(MODULES:%=%/)' >$(@D)/Kbuild
	@$(MAKE) -s -C $(DEBIAN)/headers M=$(@D) ARCH=arm64 CROSS_COMPILE=$(CROSS) CONFIG_DEBUG_INFO_BTF_MODULES= modules
	@touch $@
