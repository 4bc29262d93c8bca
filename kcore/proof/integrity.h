/* What it means to leave a VM alone. */
#include "../core/hypercall.h"
#include "../core/run.h"
#include "../core/trusted/hw.h"

/*@
  predicate is_live(integer v) = in_phase(v, RUNNING) || in_phase(v, FROZEN);

  predicate frames_kept{A, B}(integer v) =
    \forall integer p; is_frame(p) && WAS(owner[p]) == v ==> KEPT(owner[p]) && KEPT(granted[p]);
  predicate contents_kept{A, B}(integer v) =
    \forall integer p, i; is_frame(p) && is_word(i) && WAS(owner[p]) == v ==> KEPT(ram[p][i]);
  predicate map_kept{A, B}(integer v) =
    \forall integer f; is_frame(f) && WAS(target[v][f]) != NONE ==> KEPT(target[v][f]);
  predicate gains_only_blanks{A, B}(integer v) =
    \forall integer p, i; is_frame(p) && is_word(i) && WAS(owner[p]) != v && NOW(owner[p]) == v ==>
      NOW(ram[p][i]) == 0 && NOW(granted[p]) == 0;
  predicate gains_no_device{A, B}(integer v) =
    \forall integer d; is_stream(d) && NOW(stream_owner[d]) == v ==> KEPT(stream_owner[d]);
  predicate memory_kept{A, B}(integer v) = frames_kept{A, B}(v) && contents_kept{A, B}(v) && map_kept{A, B}(v) &&
    gains_only_blanks{A, B}(v) && gains_no_device{A, B}(v);
  predicate registers_kept{A, B}(integer v) =
    \forall integer c, i; is_vcpu(c) && 0 <= i < WORDS ==> KEPT(vcpus[v][c].word[i]);
  predicate spares{A, B}(integer v) = memory_kept{A, B}(v) && registers_kept{A, B}(v);
*/
