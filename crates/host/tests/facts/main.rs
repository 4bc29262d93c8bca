//! The inputs of an audit: a host's files, snapshots, and pasted text.

mod archives;
mod definitions;
mod host;
mod pastes;
mod root;
mod snapshots;
mod stored;
