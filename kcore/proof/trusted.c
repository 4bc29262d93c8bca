/*
 * The trusted postconditions are assumed, so one that nothing can meet would prove anything. Each
 * function that has one is called here, and a smoke test fails if nothing can come after the call.
 */
#include "../core/trusted/crypto.h"
#include "../core/trusted/hw.h"

/*@ // WP holds a call alive if it may exit, as each trusted one may. This one may not.
  assigns \nothing;
  exits \false;
*/
static void reached(void)
{
}

/*@ // WP assumes a call's precondition from then on, whether or not it has been proved.
  assigns SHARED, locked, hosts_box;
*/
void try_each(i64 which, i64 a, i64 b, i64 c)
{
	switch (which) {
	case 0: hw_read32(a); reached(); break;
	case 1: hw_flush_tlb(a); reached(); break;
	case 2: hw_counter(); reached(); break;
	case 3: hw_read_exception(a); reached(); break;
	case 4: hw_lock(a); reached(); break;
	case 5: hw_unlock(); reached(); break;
	case 6: hw_run(a, b, c); reached(); break;
	case 7: crypto_identity(a); reached(); break;
	case 8: crypto_begin_export(a, b); reached(); break;
	case 9: crypto_seal(a, b, c); reached(); break;
	case 10: crypto_random(a); reached(); break;
	case 11: if (crypto_verify(a, (u64)b, (u64)c, 0, 0)) reached(); break;
	case 12: if (crypto_open(a, b, c)) reached(); break;
	case 13: if (crypto_disk_key(a)) reached(); break;
	case 14: crypto_draw_ticket(a); reached(); break;
	}
}
