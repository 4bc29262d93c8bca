//! `skvm serve`, driven by synthetic front ends.

// What the tests stand on.
mod garble;
mod holdings;
mod host;
mod lender;
mod operator;
mod packet_socket;
mod root;
mod scribe;
mod traffic;
mod traps;
mod volume;
mod worker;

// The tests, by feature.
mod away;
mod churn;
mod compat;
mod connect;
mod crash;
mod dirty_log;
mod disk;
mod drain;
mod drop_ins;
mod engine;
mod fairness;
mod hand_over;
mod hooks;
mod hostile_front_end;
mod hostile_guest;
mod leaks;
mod lifecycle;
mod load;
mod locks;
mod manager;
mod memory;
mod offload;
mod on_error;
mod pause;
mod qcow2;
mod receive;
mod recording;
mod reload;
mod reload_recorded;
mod reload_refused;
mod rings;
mod samples;
mod sandbox;
mod storage;
mod switch;
mod tap;
mod tap_queues;
mod upgrade;
mod xdp;
mod zero_copy;
