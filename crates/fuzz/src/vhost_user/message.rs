//! Any one request. It is mostly well formed, with values that are mostly right.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use skvm_vring::JournalFile;
use vhost::vhost_user::message::FrontendReq as Req;

use super::backend::RINGS;
use super::vm::{BUFFERS, LOG_ALL, RING_AREA, RING_SIZE, Vm, region};
use crate::front::{MAX_FDS, words};
use crate::input::Input;
use crate::ram::memfd;

/// Files besides the VM's that a front end may send.
pub(super) struct Spares {
    pub(super) journals: File,
    /// The back end's channel, and our end of that.
    channel: (UnixStream, UnixStream),
}

impl Spares {
    pub(super) fn new() -> Self {
        Self {
            journals: memfd(JournalFile::len(RINGS, RING_SIZE)),
            channel: UnixStream::pair().unwrap(),
        }
    }
}

pub(super) struct Message<'a> {
    pub(super) request: Req,
    pub(super) payload: Vec<u8>,
    pub(super) fds: Vec<BorrowedFd<'a>>,
    /// Whether it may let the back end write outside the usual regions of the memory's file.
    pub(super) shares_more: bool,
}

impl<'a> Message<'a> {
    pub(super) fn choose(vm: &'a Vm, spares: &'a Spares, input: &mut Input<'_>) -> Self {
        let request = Req::try_from(u32::from(input.u8() % 48)).unwrap_or(Req::SET_MEM_TABLE);
        let ring = input.below(RINGS);
        let (index, spec, memory) = (ring as u64, vm.rings[ring].spec, vm.ram.file.as_fd());
        let state = |number: u32| vec![index | u64::from(number) << 32];
        let areas: [Range<usize>; 2] = [RING_AREA, BUFFERS];
        let journals = [
            JournalFile::len(RINGS, RING_SIZE),
            0,
            RINGS as u64 | u64::from(RING_SIZE) << 16,
        ];
        let (usual, usual_fds) = match request {
            Req::SET_FEATURES => (vec![vm.features ^ input.features(&[LOG_ALL])], vec![]),
            Req::SET_PROTOCOL_FEATURES => (vec![input.u16().into()], vec![]),
            Req::SET_MEM_TABLE => {
                let areas = &areas[input.below(3)..];
                let table = [areas.len() as u64].into_iter();
                let table = table.chain(areas.iter().flat_map(region));
                (table.collect(), vec![memory; areas.len()])
            }
            Req::ADD_MEM_REG | Req::REM_MEM_REG => {
                let area = region(&areas[input.below(2)]);
                ([&[0][..], &area].concat(), vec![memory])
            }
            Req::SET_LOG_BASE => (vec![8, 0], vec![vm.log.as_fd()]),
            Req::GET_INFLIGHT_FD => (journals.into(), vec![]),
            Req::SET_INFLIGHT_FD => (journals.into(), vec![spares.journals.as_fd()]),
            Req::SET_BACKEND_REQ_FD => (vec![], vec![spares.channel.0.as_fd()]),
            Req::SET_VRING_NUM | Req::SET_VRING_BASE | Req::SET_VRING_ENABLE => {
                (state(input.number32()), vec![])
            }
            Req::SET_VRING_ADDR => (
                vec![index, spec.descriptors, spec.device, spec.driver, 0],
                vec![],
            ),
            Req::SET_VRING_KICK => (vec![index], vec![vm.kick.as_fd()]),
            Req::SET_VRING_CALL | Req::SET_VRING_ERR if input.flag() => {
                (vec![index | 0x100], vec![])
            }
            Req::SET_VRING_CALL | Req::SET_VRING_ERR => (vec![index], vec![vm.call.as_fd()]),
            Req::GET_CONFIG => (vec![u64::from(input.number32()) | 12 << 32, 0, 0], vec![]),
            Req::SEND_RARP => (vec![2 | u64::from(input.u8() % 4) << 40], vec![]),
            _ => (state(0), vec![]),
        };

        let spoilt: Vec<_> = usual.iter().map(|&word| input.mostly(word)).collect();
        let (mut payload, mut fds) = (words(&spoilt), usual_fds);
        if input.rarely() {
            payload.resize(usize::from(input.number16()) % 8192, 0);
        }
        let has_other_fds = input.rarely();
        if has_other_fds {
            let (log, journals) = (vm.log.as_fd(), spares.journals.as_fd());
            let any = [
                memory,
                log,
                journals,
                vm.kick.as_fd(),
                spares.channel.0.as_fd(),
            ];
            fds.truncate(input.below(3));
            fds.resize(input.pick(&[1, 0, 2, 32, MAX_FDS]), input.pick(&any));
        }
        let is_memory = matches!(request, Req::SET_MEM_TABLE | Req::ADD_MEM_REG);
        Self {
            request,
            payload,
            fds,
            shares_more: has_other_fds || is_memory && spoilt != usual,
        }
    }
}
