//! A virtio-blk driver: section 5.2 of the virtio specification.

use std::path::Path;

use virtio_bindings::virtio_blk as blk;

use super::{Chain, Connection, Error, Framing, Options, Result, feature};

/// The unit of a request's position, whatever the block size.
pub const SECTOR: u64 = 512;
/// The size of a request's header.
pub const HEADER_LEN: u32 = 16;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was carried out.
    Ok,
    /// It failed.
    IoError,
    /// The device does not know it.
    Unsupported,
}

/// A request, sensible or not.
#[derive(Clone, Debug)]
pub struct Request {
    /// Its type.
    pub kind: u32,
    /// Where on the disk it starts.
    pub sector: u64,
    /// What follows the header.
    pub data: Vec<u8>,
    /// The room for the device's data, before the status byte.
    pub room: u32,
}

impl Request {
    /// A request of any type, without data.
    pub fn of_kind(kind: u32) -> Self {
        Self {
            kind,
            sector: 0,
            data: Vec::new(),
            room: 0,
        }
    }

    /// Reads `len` bytes.
    pub fn read(sector: u64, len: u32) -> Self {
        Self {
            sector,
            room: len,
            ..Self::of_kind(blk::VIRTIO_BLK_T_IN)
        }
    }

    /// Writes `data`.
    pub fn write(sector: u64, data: &[u8]) -> Self {
        Self {
            sector,
            data: data.to_vec(),
            ..Self::of_kind(blk::VIRTIO_BLK_T_OUT)
        }
    }

    /// Makes completed writes durable.
    pub fn flush() -> Self {
        Self::of_kind(blk::VIRTIO_BLK_T_FLUSH)
    }

    /// Asks for the serial number.
    pub fn serial() -> Self {
        Self {
            room: blk::VIRTIO_BLK_ID_BYTES,
            ..Self::of_kind(blk::VIRTIO_BLK_T_GET_ID)
        }
    }

    /// Gives a range back. No `flags` are valid.
    pub fn discard(sector: u64, sectors: u32, flags: u32) -> Self {
        let fields = [sectors, flags].map(u32::to_le_bytes);
        Self {
            data: [&sector.to_le_bytes(), fields.as_flattened()].concat(),
            ..Self::of_kind(blk::VIRTIO_BLK_T_DISCARD)
        }
    }

    /// Clears a range. Bit 0 of `flags` allows the device to give it back too.
    pub fn write_zeroes(sector: u64, sectors: u32, flags: u32) -> Self {
        Self {
            kind: blk::VIRTIO_BLK_T_WRITE_ZEROES,
            ..Self::discard(sector, sectors, flags)
        }
    }

    /// All that the device reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let kind = u64::from(self.kind).to_le_bytes();
        [&kind[..], &self.sector.to_le_bytes(), &self.data].concat()
    }
}

/// A request that has ended.
#[derive(Clone, Debug)]
pub struct Completion {
    /// What submitting it returned.
    pub ticket: u64,
    /// How it ended.
    pub status: Status,
    /// What its room now holds.
    pub data: Vec<u8>,
    /// How many bytes the device says that it wrote, with the status.
    pub written: usize,
}

/// The fields of a disk's configuration space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Its size in sectors.
    pub sectors: u64,
    /// The most data buffers of a request.
    pub seg_max: u32,
    /// Its logical block size.
    pub block_size: u32,
    /// Its request queues.
    pub queues: u16,
    /// The longest discard, in sectors.
    pub max_discard: u32,
    /// The longest write of zeroes, in sectors.
    pub max_write_zeroes: u32,
}

/// A guest's disk.
pub struct Disk {
    /// Its connection.
    pub connection: Connection,
    submitted: u64,
}

impl Disk {
    /// Connects and starts.
    pub fn connect(socket: &Path, options: &Options) -> Result<Self> {
        let mut disk = Self::open(socket, options)?;
        disk.connection.start()?;
        Ok(disk)
    }

    /// Connects and reads its size, as a QEMU that starts does, but does not start it.
    pub fn open(socket: &Path, options: &Options) -> Result<Self> {
        let disk = Self {
            connection: Connection::open(socket, options, options.queues)?,
            submitted: 0,
        };
        if disk.connection.has(super::feature::PROTOCOL_FEATURES) {
            disk.geometry()?;
        }
        Ok(disk)
    }

    /// Resets the device and starts it afresh, as a reboot does.
    pub fn reset(&mut self) -> Result<()> {
        self.connection.reset()?;
        self.connection.start()
    }

    /// Reads its configuration space.
    pub fn geometry(&self) -> Result<Geometry> {
        let space = self.connection.config(57)?;
        let field = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| space[at + index]));
        Ok(Geometry {
            sectors: u64::from(field(4)) << 32 | u64::from(field(0)),
            seg_max: field(12),
            block_size: field(20),
            queues: u16::from_le_bytes([space[34], space[35]]),
            max_discard: field(36),
            max_write_zeroes: field(48),
        })
    }

    /// The framing that Linux uses: header, data and status apart, and indirect if it may be.
    pub fn usual_framing(&self, request: &Request) -> Framing {
        Framing {
            readable: vec![HEADER_LEN],
            writable: Vec::from_iter((request.room > 0).then_some(request.room)),
            indirect: self.connection.has(feature::INDIRECT),
            ..Framing::default()
        }
    }

    /// Submits a request, and returns its ticket: how many were submitted before it.
    pub fn submit(&mut self, queue: usize, request: &Request) -> Result<u64> {
        self.submit_framed(queue, request, &self.usual_framing(request))
    }

    /// The same, with any framing.
    pub fn submit_framed(
        &mut self,
        queue: usize,
        request: &Request,
        framing: &Framing,
    ) -> Result<u64> {
        let (memory, room) = (self.connection.memory(), request.room as usize + 1);
        let mut chain = Chain::new(memory, &request.to_bytes(), room, framing);
        chain.tag = self.submitted;
        let queue = &mut self.connection.queues[queue];
        queue.post(chain)?;
        queue.notify()?;
        self.submitted += 1;
        Ok(self.submitted - 1)
    }

    /// Waits for a request to end, on any queue.
    pub fn complete(&mut self) -> Result<Completion> {
        loop {
            if let Some(completion) = self.try_complete()? {
                return Ok(completion);
            }
            self.connection.wait(0..self.connection.queues.len())?;
        }
    }

    /// A request that has already ended.
    pub fn try_complete(&mut self) -> Result<Option<Completion>> {
        for queue in &mut self.connection.queues {
            let Some((chain, written)) = queue.take()? else {
                continue;
            };
            let mut data = chain.written()?;
            let status = match data.pop().map(u32::from) {
                Some(blk::VIRTIO_BLK_S_OK) => Status::Ok,
                Some(blk::VIRTIO_BLK_S_IOERR) => Status::IoError,
                Some(blk::VIRTIO_BLK_S_UNSUPP) => Status::Unsupported,
                other => return Err(Error::Wrong(format!("the status {other:x?}"))),
            };
            return Ok(Some(Completion {
                ticket: chain.tag,
                status,
                data,
                written,
            }));
        }
        Ok(None)
    }

    /// Submits a request on the first queue, and waits for it. No other may be in flight.
    pub fn run(&mut self, request: &Request) -> Result<Completion> {
        self.submit(0, request)?;
        self.complete()
    }

    /// The same, but fails unless the request succeeds, and returns its data.
    pub fn perform(&mut self, request: &Request) -> Result<Vec<u8>> {
        let Completion { status, data, .. } = self.run(request)?;
        match status {
            Status::Ok => Ok(data),
            _ => Err(Error::Wrong(format!(
                "{status:?} for a request of type {} at sector {}",
                request.kind, request.sector
            ))),
        }
    }
}
