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

    /// Why a front end that does not know it yet is turned away.
    fn obstacle(&self) -> Option<&str> {
        None
    }

    /// Reads again what its configuration space is made from.
    fn refresh(&mut self) -> std::io::Result<()> {
        Ok(())
    }

    /// Whether it holds requests for a while, and finishes them in any order. Its rings then keep
    /// journals, so that a successor can submit them again.
    fn holds_requests(&self) -> bool {
        false
    }

    /// Whether writes that it acknowledged may never reach the medium.
    fn has_lost_writes(&self) -> bool {
        false
    }

    /// Whether other devices' lanes fill the ring `index`.
    fn receives(&self, _index: usize) -> bool {
        false
    }

    /// Tells the network that the station `mac` is here now, for a guest that cannot.
    fn announce(&mut self, _mac: [u8; 6]) {}

    /// While this is on, rings stop or start only because the connection passes between two
    /// processes, which have the same files open. That must be quick.
    fn set_upgrading(&mut self, _upgrading: bool) {}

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
