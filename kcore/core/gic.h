/*
 * A GIC reads and writes the tables of its LPIs wherever it is told, and not through the SMMU. So
 * the host gets no ITS, and the core stands before the frame of each redistributor that sets them up.
 */
#ifndef GIC_H
#define GIC_H

#include "invariant.h"

/*@ // Carries out the host's trapped access if it is to such a frame, and tells whether it was.
  requires is_cpu(cpu);
  assigns hosts[cpu], outside;
  ensures HOST_REG(R_PSTATE) == \old(HOST_REG(R_PSTATE));
*/
i64 gic_mediate(i64 cpu);

#endif
