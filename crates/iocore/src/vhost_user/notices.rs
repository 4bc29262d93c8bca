//! Tells a front end that the device's configuration space has changed.

use std::os::fd::OwnedFd;

use vhost::vhost_user::message::BackendReq;

use super::wire;

#[derive(Default)]
pub(super) struct Notices {
    /// The socket for requests of ours.
    pub(super) channel: Option<OwnedFd>,
    /// The space that the front end has read, or has been told to.
    pub(super) known: Option<Vec<u8>>,
}

impl Notices {
    /// Sends a notice, unless the front end knows `space`. QEMU does not read it again when it
    /// reconnects, so it gets one then too.
    pub(super) fn update(&mut self, space: Option<Vec<u8>>) {
        if let Some(channel) = &self.channel
            && space != self.known
            && wire::notify(channel, BackendReq::CONFIG_CHANGE_MSG)
        {
            self.known = space;
        }
    }
}
