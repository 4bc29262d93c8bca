/* The machine. These contracts are assumed: hw.c and switch.S, which meet them, are not proved. */
#ifndef HW_H
#define HW_H

#include "../invariant.h"

/*@ // Devices, and at boot the device tree. Neither is memory of the core or of a VM.
  requires 0 <= address < RAM_AT || CORE_END_FRAME * PAGE <= address < FRAMES * 0x1000L;
  requires address % 4 == 0;
  assigns outside;
  ensures \result == device_word(outside, address);
*/
u32 hw_read32(i64 address);

/*@ requires 0 <= address < RAM_AT && address % 4 == 0;
  assigns outside;
*/
void hw_write32(i64 address, u32 value);

/*@ requires CORE_END_FRAME * PAGE <= address < FRAMES * 0x1000L && address % 4 == 0;
  assigns ram_box;
*/
void hw_write_tree(i64 address, u32 value);

/*@ // Makes earlier stores visible to table walks, before any later store.
  assigns \nothing;
*/
void hw_publish(void);

/*@ // Empties every CPU's TLB of a principal's entries, and waits for accesses that used them.
  requires is_principal(who);
  assigns stale;
  ensures stale == (\old(stale) == who ? NONE : \old(stale));
*/
void hw_flush_tlb(i64 who);

/*@ // Cleans and invalidates the caches, so that every kind of access sees the same bytes.
  requires is_ram(first) && is_run(first, n);
  assigns \nothing;
*/
void hw_flush_cache(i64 first, i64 n);

/*@ assigns outside;
  ensures \result == counter(outside);
*/
u64 hw_counter(void);

/*@ assigns outside; */
u64 hw_firmware(u64 function, u64 a, u64 b);

/*@ // Starts a CPU, which comes to boot_cpu().
  requires is_cpu(cpu);
  assigns outside;
*/
u64 hw_cpu_on(i64 cpu);

/*@ // Copies the host's live exception registers to hosts[cpu], from R_SCTLR to R_SPSR.
  requires is_cpu(cpu);
  assigns hosts[cpu];
  ensures \forall integer i; 0 <= i < R_SCTLR ==> HOST_REG(i) == \old(HOST_REG(i));
*/
void hw_read_exception(i64 cpu);

/*@ // Copies them back.
  requires is_cpu(cpu);
  assigns \nothing;
*/
void hw_write_exception(i64 cpu);

/*@ // While the lock was free, other CPUs did anything that keeps the invariant, but left this
  // CPU's vCPU with it. proof/integrity.c proves that of every step.
  requires is_cpu(cpu) && !locked;
  assigns SHARED, locked;
  ensures locked && core_ok;
  ensures \forall integer w, c; is_vm(w) && is_vcpu(c) && \old(power[w][c]) == BUSY + cpu ==>
    power[w][c] == BUSY + cpu && vcpus[w][c].word[R_AWAITED] == \old(vcpus[w][c].word[R_AWAITED]);
*/
void hw_lock(i64 cpu);

/*@ requires locked && core_ok;
  assigns locked;
  ensures !locked;
*/
void hw_unlock(void);

/*@ // Runs a vCPU on its VM's table until it traps. Every register of the host is then as before.
  requires is_cpu(cpu) && is_vm(vm) && is_vcpu(c) && !locked && power[vm][c] == BUSY + cpu;
  requires below_el2(REG(R_PSTATE));
  assigns vcpus[vm][c], ram_box, outside;
  ensures REG(R_AWAITED) == \old(REG(R_AWAITED));
*/
void hw_run(i64 cpu, i64 vm, i64 c);

#endif
