//! `skvm serve`, driven by synthetic front ends.

// What the tests stand on.
mod host;
mod lender;
mod packet_socket;
mod root;
mod traffic;
mod worker;

// The tests, by feature.
mod churn;
mod disk;
mod engine;
mod fairness;
mod hostile_front_end;
mod hostile_guest;
mod lifecycle;
mod load;
mod locks;
mod manager;
mod memory;
mod offload;
mod receive;
mod rings;
mod storage;
mod switch;
mod tap;
mod tap_queues;
mod xdp;
mod zero_copy;
