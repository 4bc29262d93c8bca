/* The SMMU. It translates with stage 1 alone, since the core owns all that it reads. */
#ifndef SMMU_H
#define SMMU_H

#include "step.h"

/*@ assigns STREAM_TABLE, context_box, QUEUE;
  ensures streams_ok && contexts_ok;
  ensures \forall integer d; is_stream(d) ==> stream_owner[d] == HOST;
*/
void smmu_init(void);

/*@ requires is_principal(who);
  assigns QUEUE, dma_stale;
  ensures dma_stale == (\old(dma_stale) == who ? NONE : \old(dma_stale));
*/
void smmu_flush(i64 who);

/*@ requires streams_ok && is_stream(device) && HOST <= who <= CORE;
  assigns STREAM_TABLE, QUEUE;
  ensures streams_ok && stream_owner[device] == who && same_streams_but{Pre, Post}(device);
*/
void smmu_attach(i64 device, i64 who);

#endif
