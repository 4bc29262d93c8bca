//! Attends the fabric's port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skvm_fabric::Gate;

use super::{Supervisor, spawn};

/// The least time between two lines about strangers.
const QUIET: Duration = Duration::from_secs(60);

impl Supervisor {
    /// Opens the port, unless it is open.
    pub(super) fn listen_for_peers(self: &Arc<Self>, address: SocketAddr) {
        let mut state = self.mesh.state();
        if matches!(state.listening, Some(Ok(_))) {
            return;
        }
        let listening = Gate::bind(address).and_then(|gate| {
            let (this, address) = (self.clone(), gate.address()?);
            spawn("fabric-port", move || this.attend(gate)).map(|()| address)
        });
        let listening = listening.map_err(|error| {
            format!("cannot listen on {address}: {error}; free that port, or change `listen`")
        });
        let old = state.listening.replace(listening.clone());
        drop(state);
        match &listening {
            _ if old.as_ref() == Some(&listening) => {}
            Ok(address) => tracing::info!("fabric: listening on {address}"),
            Err(why) => tracing::error!("fabric: {why}"),
        }
    }

    fn attend(self: Arc<Self>, mut gate: Gate) {
        let mut last_line: Option<Instant> = None;
        loop {
            for (address, outcome) in gate.attend(|| self.mesh.state().secret.clone()?.ok()) {
                let why = match outcome {
                    Ok(session) => {
                        let this = self.clone();
                        // Without a thread the connection closes, and the peer dials again.
                        let _ = spawn("fabric-link", move || this.serve_link(session, None));
                        continue;
                    }
                    Err(why) => why,
                };
                self.mesh.state().refused += 1;
                if last_line.is_none_or(|it| it.elapsed() >= QUIET) {
                    last_line = Some(Instant::now());
                    tracing::warn!(
                        "fabric: refused {address}: {why} (for a minute, others are only counted)"
                    );
                }
            }
        }
    }
}
