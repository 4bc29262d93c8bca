//! The rules, on made-up facts.

mod devices;
mod host;
mod other_parts;
mod placement;
mod sharing;
mod vulnerabilities;
