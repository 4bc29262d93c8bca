#include "gic.h"

#include "tree.h"
#include "trusted/hw.h"
#include "vcpu.h"

#define GICR_TYPER 0x8
#define GICR_WAKER 0x14

/*@ requires 0 <= address < RAM_AT && address % 4 == 0;
  assigns outside; */
static u64 read_word(i64 address)
{
	return address % PAGE <= GICR_TYPER + 4 || address % PAGE == GICR_WAKER ? hw_read32(address) : 0;
}

i64 gic_mediate(i64 cpu)
{
	u64 syndrome = HOST_REG(R_SYNDROME), n = DATA_REGISTER(syndrome);
	i64 p = (i64)FAULT_FRAME(HOST_REG(R_FAULT_IPA));

	if (CLASS(syndrome) != CLASS_DATA_ABORT || !HAS_DETAILS(syndrome) || !IS_LPI_FRAME(p))
		return 0;
	i64 address = p * PAGE + (i64)(HOST_REG(R_FAULT_VA) % PAGE);

	/* The core must not touch a redistributor that is not there. */
	if ((p - REDISTRIBUTOR_FRAME) / REDISTRIBUTOR_FRAMES >= tree_cpus || address % 4 != 0)
		return 0;
	if (!IS_WRITE(syndrome)) {
		u64 high = LOG2_SIZE(syndrome) == 3 ? read_word(address + 4) : 0;

		HOST_REG(n) = high * 0x100000000 + read_word(address);
	} else if (address % PAGE == GICR_WAKER) {
		hw_write32(address, n == R_ZERO ? 0 : (u32)HOST_REG(n));
	}
	HOST_REG(R_PC) += 4;
	return 1;
}
