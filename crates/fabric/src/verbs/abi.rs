//! What we use of `infiniband/verbs.h`. A test has the C compiler check each offset and value.

use std::ffi::{c_int, c_void};

/// Declares structs of C's, each with its name there. Fields that start with `_` stand for what we
/// do not use. One that is `partial` is only ever made by the library, and goes on past our fields.
macro_rules! structs {
    ($($extent:ident $name:ident = $c:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            pub(super) struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it has only integers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// C's expressions, each with the value that it must have.
        #[cfg(test)]
        fn layouts() -> Vec<(String, usize)> {
            let mut facts = Vec::new();
            $(
                let c = concat!("struct ", stringify!($c));
                if stringify!($extent) == "whole" {
                    facts.push((format!("sizeof({c})"), size_of::<$name>()));
                }
                $(
                    let (field, offset) = (stringify!($field), std::mem::offset_of!($name, $field));
                    if !field.starts_with('_') {
                        facts.push((format!("offsetof({c}, {field})"), offset));
                    }
                )*
            )*
            facts
        }
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(super) const $name: $type = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, usize)] = &[$((stringify!($name), $value)),*];
    };
}

/// A struct that we only point to.
pub(super) type Opaque = *mut c_void;
type Post<T> = Option<unsafe extern "C" fn(*mut Qp, *mut T, *mut *mut T) -> c_int>;

/// `union ibv_gid`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Gid(pub [u8; 16]);

structs! {
    partial Context = ibv_context { _device: Opaque, ops: Ops }
    partial Ops = ibv_context_ops {
        _before: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(Opaque, c_int, *mut Wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(Opaque, c_int) -> c_int>,
        _between: [usize; 12],
        post_send: Post<SendWr>,
        post_recv: Post<RecvWr>,
    }
    partial Channel = ibv_comp_channel { _context: Opaque, fd: c_int }
    partial Mr = ibv_mr { _before: [usize; 4], _handle: u32, lkey: u32 }
    partial Qp = ibv_qp { _before: [usize; 6], _handle: u32, qp_num: u32 }
    // The library fills in only what the oldest version of this had; the rest is room to spare.
    partial PortAttr = ibv_port_attr {
        state: u32,
        _max_mtu: u32,
        active_mtu: u32,
        _limits: [u16; 11],
        lid: u16,
        _physical: [u8; 10],
        link_layer: u8,
        _spare: [u8; 81],
    }
    whole GidEntry = ibv_gid_entry {
        gid: Gid,
        gid_index: u32,
        port_num: u32,
        gid_type: u32,
        _ndev_ifindex: u32,
    }
    whole QpCap = ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        _max_inline_data: u32,
    }
    whole QpInitAttr = ibv_qp_init_attr {
        _qp_context: Opaque,
        send_cq: Opaque,
        recv_cq: Opaque,
        _srq: Opaque,
        cap: QpCap,
        qp_type: u32,
        sq_sig_all: c_int,
    }
    whole GlobalRoute = ibv_global_route {
        dgid: Gid,
        _flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        _traffic_class: u8,
    }
    whole AhAttr = ibv_ah_attr {
        grh: GlobalRoute,
        dlid: u16,
        _path: [u8; 3],
        is_global: u8,
        port_num: u8,
    }
    whole QpAttr = ibv_qp_attr {
        qp_state: u32,
        _cur_qp_state: u32,
        path_mtu: u32,
        _path_mig_state_and_qkey: [u32; 2],
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        _qp_access_flags: u32,
        _cap: QpCap,
        ah_attr: AhAttr,
        _alt_ah_attr: AhAttr,
        _pkeys_drain_and_reads: [u8; 8],
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alternative: [u8; 2],
        _rate_limit: u32,
    }
    whole Sge = ibv_sge { addr: u64, length: u32, lkey: u32 }
    whole SendWr = ibv_send_wr {
        wr_id: u64,
        _next: Opaque,
        sg_list: *mut Sge,
        num_sge: c_int,
        opcode: u32,
        _rest: [u64; 12],
    }
    whole RecvWr = ibv_recv_wr { wr_id: u64, _next: Opaque, sg_list: *mut Sge, num_sge: c_int }
    whole Wc = ibv_wc {
        wr_id: u64,
        status: u32,
        _opcode_and_vendor_err: [u32; 2],
        byte_len: u32,
        _rest: [u32; 6],
    }
}

constants! {
    IBV_ACCESS_LOCAL_WRITE: c_int = 1;
    IBV_GID_TYPE_ROCE_V2: u32 = 2;
    IBV_LINK_LAYER_ETHERNET: u8 = 2;
    IBV_PORT_ACTIVE: u32 = 4;
    IBV_QPT_RC: u32 = 2;
    IBV_QPS_INIT: u32 = 1;
    IBV_QPS_RTR: u32 = 2;
    IBV_QPS_RTS: u32 = 3;
    IBV_WC_SUCCESS: u32 = 0;
    IBV_WR_SEND: u32 = 2;
    IBV_QP_STATE: c_int = 1;
    IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
    IBV_QP_PKEY_INDEX: c_int = 1 << 4;
    IBV_QP_PORT: c_int = 1 << 5;
    IBV_QP_AV: c_int = 1 << 7;
    IBV_QP_PATH_MTU: c_int = 1 << 8;
    IBV_QP_TIMEOUT: c_int = 1 << 9;
    IBV_QP_RETRY_CNT: c_int = 1 << 10;
    IBV_QP_RNR_RETRY: c_int = 1 << 11;
    IBV_QP_RQ_PSN: c_int = 1 << 12;
    IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
    IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
    IBV_QP_SQ_PSN: c_int = 1 << 16;
    IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
    IBV_QP_DEST_QPN: c_int = 1 << 20;
    RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn every_layout_and_value_is_that_of_the_headers() {
        let headers = [
            "stddef.h",
            "infiniband/verbs.h",
            "rdma/rdma_user_ioctl_cmds.h",
        ];
        let mut source = headers.map(|it| format!("#include <{it}>\n")).concat();
        let constants = super::CONSTANTS.iter().map(|it| (it.0.to_owned(), it.1));
        for (expression, value) in constants.chain(super::layouts()) {
            source += &format!("_Static_assert({expression} == {value}, \"\");\n");
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, source).unwrap();
        let mut cc = Command::new("cc");
        let output = cc.args(["-fsyntax-only", "-xc"]).arg(file.path()).output();
        let output = output.expect("`make test` installs cc");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{complaint}");
    }
}
