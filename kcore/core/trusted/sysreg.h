/* System registers and barriers. */
#ifndef SYSREG_H
#define SYSREG_H

#include "../state.h"

#define GET(name) ({ u64 value_; __asm__ volatile("mrs %0, " #name : "=r"(value_)); value_; })
#define SET(name, value) __asm__ volatile("msr " #name ", %x0" : : "rZ"((u64)(value)))
#define DO(instructions) __asm__ volatile(instructions : : : "memory")

/* Stage 2 on, set/way invalidation also cleans, SMC traps, EL1 is 64-bit. Vendor registers trap,
   since some can read the caches' contents. */
#define HCR_HOST 0x80380003
/* Also: interrupts come here, maintenance is broadcast, WFI traps. */
#define HCR_GUEST (HCR_HOST | 0x38 | 0x600 | 0x2000)
#define CNTHCTL_HOST 3
#define CNTHCTL_GUEST 1 /* the physical counter, but not its timer */

static inline u64 vttbr(i64 who)
{
	return (u64)top[who] | (u64)who << 48;
}

extern const u32 host_vectors[], guest_vectors[], other_cpu[];
_Noreturn void resume(struct cpu *cpu);
void enter_guest(struct cpu *cpu);
void swap_floats(u64 *save_to, const u64 *load_from);

#endif
