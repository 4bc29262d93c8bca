/* The configuration of a PCI function on bus 0 that the core has taken from the host. */
#ifndef PCI_H
#define PCI_H

#include "invariant.h"

/*@ // The host numbers a bridge's bus, so a device behind one could pass for any of bus 0.
  assigns outside;
*/
i64 pci_has_bridge(void);

/*@ // Stops its DMA, its interrupts and its registers.
  requires is_stream(device);
  assigns outside;
*/
void pci_silence(i64 device);

/*@ // Puts its registers at frame p, with DMA still off.
  requires is_stream(device) && is_frame(p);
  assigns outside;
*/
void pci_place(i64 device, i64 p);

/*@ // Turns DMA on if the n frames from p are all of its registers. Returns its IDs, or 0.
  requires is_stream(device) && is_run(p, n);
  assigns outside;
  ensures \result == 0 || \result == device_word(outside, (ECAM_FRAME + device) * PAGE);
*/
u32 pci_start(i64 device, i64 p, i64 n);

#endif
