//! What the engine asks of a kind of virtio device.

use crate::lane::Lane;
use crate::ring::Ring;

/// Why a device cannot be served. Its text reaches the operator, so it names the cure.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// One device, for the length of one connection. Its methods run on the connection's own
/// thread, never on an I/O core.
pub trait Device: Send {
    /// The virtio features of its kind that it offers. The engine adds those of the rings.
    fn features(&self) -> u64;

    /// How many virtqueues it has at most.
    fn virtqueues(&self) -> usize;

    /// How many virtqueues make one "queue" in the front end's terms.
    fn virtqueues_per_queue(&self) -> usize {
        1
    }

    /// Its configuration space, unless the front end makes that up itself.
    fn config_space(&self) -> Option<Vec<u8>> {
        None
    }

    /// Lanes that run for as long as the connection, whatever the rings do. Asked for once.
    fn background(&mut self) -> Vec<Box<dyn Lane>> {
        Vec::new()
    }

    /// Starts to serve a ring: by a lane, or by keeping it, if it is filled by other lanes.
    /// After an error the engine tries again shortly.
    fn start(&mut self, ring: Ring) -> Result<Option<Box<dyn Lane>>, Fault>;

    /// Lends out the ring `index`, if the device has kept it.
    fn visit(&mut self, _index: usize, _visitor: &mut dyn FnMut(&mut Ring)) {}

    /// The ring `index` stops; its lane, if it had one, is gone. A kept ring is given back.
    fn stop(&mut self, index: usize) -> Option<Ring>;
}
