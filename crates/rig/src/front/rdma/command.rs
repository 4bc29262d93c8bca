//! The numbers of the commands, for [`Adapter::command`](super::Adapter::command).

#![allow(missing_docs, reason = "docs/rdma-device.md has a row for each name")]

pub const HELLO: u64 = 1;
pub const PING: u64 = 2;
pub const ADD_PAGES: u64 = 3;
pub const SET_AREA: u64 = 4;
pub const ADD_GID: u64 = 5;
pub const DELETE_GID: u64 = 6;
pub const CREATE_PD: u64 = 7;
pub const DESTROY_PD: u64 = 8;
pub const CREATE_MR: u64 = 9;
pub const DESTROY_MR: u64 = 10;
pub const CREATE_CQ: u64 = 11;
pub const DESTROY_CQ: u64 = 12;
pub const CREATE_SRQ: u64 = 13;
pub const ARM_SRQ: u64 = 14;
pub const QUERY_SRQ: u64 = 15;
pub const DESTROY_SRQ: u64 = 16;
pub const CREATE_QP: u64 = 17;
pub const MODIFY_QP: u64 = 18;
pub const QUERY_QP: u64 = 19;
pub const DESTROY_QP: u64 = 20;
