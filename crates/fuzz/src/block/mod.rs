//! The fuzzers `block` and `qcow2`: batches of requests, in any framing, for a real disk.
//!
//! In `block` the image is raw or sound qcow2, and a model says what each status, each byte of the
//! disk and each byte of guest memory must be. In `qcow2` the image is damaged. It may then be
//! refused, or fail requests; but each must end, and change only its own buffers.

mod image;
mod qcow2;
mod request;

use std::cell::RefCell;
use std::ops::Range;
use std::time::{Duration, Instant};

use skvm_blk::DiskOptions;
use skvm_iocore::{Device, Lane, Progress, Work};
use virtio_bindings::virtio_blk::VIRTIO_BLK_F_FLUSH;
use virtio_bindings::virtio_config::VIRTIO_F_RING_PACKED;

pub(crate) use self::image::Files;
use self::image::SIZE;
pub(crate) use self::request::Request;
use self::request::{Effect, IOERR};
use crate::front::PATIENCE;
use crate::guest::Guest;
use crate::input::Input;
use crate::ram::{compare, cut, noise};
use crate::virtqueue::Virtqueue;

const MAX_REQUESTS: usize = 48;
/// As the guest gets it.
const SERIAL: &[u8] = b"serial\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

pub(crate) fn run(input: &mut Input<'_>) {
    let files = match input.flag() {
        false => Files::raw(noise(1, SIZE)),
        true => Files::qcow2(input),
    };
    serve(&files, Some(files.content()), input);
}

pub(crate) fn run_damaged(input: &mut Input<'_>) {
    let mut files = Files::qcow2(input);
    files.damage(input);
    serve(&files, None, input);
}

fn serve(files: &Files, model: Option<Vec<u8>>, input: &mut Input<'_>) {
    thread_local!(static GUEST: RefCell<Guest> = RefCell::new(Guest::new()));
    let options = DiskOptions {
        read_only: input.below(4) == 3,
        block_size: input.pick(&[512, 4096]),
        discard: input.below(4) != 3,
        direct: Some(input.flag()),
        serial: "serial".into(),
        ..DiskOptions::default()
    };
    GUEST.with_borrow_mut(|guest| {
        guest.reset();
        let size = if input.rarely() { 2048 } else { 256 };
        let features = input.features(&[VIRTIO_BLK_F_FLUSH, VIRTIO_F_RING_PACKED]);
        let (driver, queue) = guest.virtqueue(size, features);
        let started = files
            .disk(&options)
            .map_err(Into::into)
            .and_then(|mut disk| {
                let lane = disk.start(guest.lender.lend(vec![(0, queue)]).remove(0))?;
                Ok::<_, skvm_iocore::Fault>((disk, lane.unwrap()))
            });
        let (mut disk, mut lane) = match started {
            Ok(started) => started,
            Err(why) => {
                assert!(model.is_none(), "a sound image was refused: {why}");
                return files.check_unwritten(true);
            }
        };
        assert!(model.is_some() || !files.must_be_refused());
        lane.arrive();
        let mut bench = Bench {
            guest,
            driver,
            lane,
            files,
            model,
            pending: Vec::new(),
        };
        bench.play(&options, input);
        assert!(bench.lane.drain(), "a request is still in flight");
        drop(bench);
        disk.stop(0);
        files.check_unwritten(options.read_only);
    });
}

struct Pending {
    id: usize,
    effect: Effect,
    room: Vec<Range<usize>>,
}

struct Bench<'a> {
    guest: &'a mut Guest,
    driver: Virtqueue,
    lane: Box<dyn Lane>,
    files: &'a Files,
    /// What the disk should hold, if its image is sound.
    model: Option<Vec<u8>>,
    pending: Vec<Pending>,
}

impl Bench<'_> {
    fn play(&mut self, options: &DiskOptions, input: &mut Input<'_>) {
        for _ in 0..MAX_REQUESTS {
            if input.is_empty() || self.offer(options, input).is_none() {
                break;
            }
        }
        self.finish();
    }

    /// `None` when no more can follow.
    fn offer(&mut self, options: &DiskOptions, input: &mut Input<'_>) -> Option<()> {
        let request = Request::choose(input, options.block_size);
        let effect = request.effect(options);
        // Requests in flight together may be carried out in any order.
        let overlaps = |other: &Pending| {
            let (a, b) = (effect.range(), other.effect.range());
            a.start < b.end && b.start < a.end
        };
        if input.below(4) == 3 || self.pending.iter().any(overlaps) {
            self.finish();
        }
        // Mostly as Linux frames it, with buffers of their own for the header and the status.
        let (head, tail) = if input.below(4) == 3 { (0, 0) } else { (16, 1) };
        let (head, data) = request.bytes.split_at(request.bytes.len().min(head));
        let (mut bytes, mut room, tail) = (Vec::new(), Vec::new(), request.room.min(tail));
        for part in [head, data].into_iter().filter(|part| !part.is_empty()) {
            bytes.extend(self.guest.filled(part, input)?);
        }
        for len in [request.room - tail, tail]
            .into_iter()
            .filter(|&len| len > 0)
        {
            room.extend(self.guest.buffers(len, input)?);
        }
        if bytes.len() + room.len() > 2000 {
            return None;
        }
        let id = self.driver.offer(&mut self.guest.ram, &bytes, &room)?;
        let goes_on = !matches!(effect, Effect::Breaks);
        self.pending.push(Pending { id, effect, room });
        goes_on.then_some(())
    }

    /// Has the pending requests served, and checks all that came of them.
    fn finish(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        let breaks = pending.pop_if(|it| matches!(it.effect, Effect::Breaks));
        let (mut used, deadline) = (Vec::<(usize, usize)>::new(), Instant::now() + PATIENCE);
        let vitals = self.guest.lender.vitals().clone();
        while used.len() < pending.len() || breaks.is_some() && !vitals.is_broken() {
            assert!(Instant::now() < deadline, "a request has not ended");
            match self.lane.poll(Work::UNLIMITED) {
                Progress::Worked(_) => used.extend(self.driver.take_used(&mut self.guest.ram)),
                _ => std::thread::sleep(Duration::from_micros(20)),
            }
        }
        assert_eq!(
            vitals.is_broken(),
            breaks.is_some(),
            "whether the device stops"
        );
        used.sort_unstable();
        let whole = |it: &Pending| (it.id, it.room.iter().map(Range::len).sum::<usize>());
        assert_eq!(used, pending.iter().map(whole).collect::<Vec<_>>());

        let ram = &mut self.guest.ram;
        let found = self.model.is_some().then(|| self.files.content());
        for (Pending { effect, room, .. }, (_, len)) in pending.into_iter().zip(used) {
            let (data, status) = (cut(&room, 0, len - 1), cut(&room, len - 1, 1));
            let (Some(disk), Some(found)) = (&mut self.model, &found) else {
                // A damaged header may claim any size, so any request may read.
                for piece in room {
                    ram.accept(piece);
                }
                assert!(ram.gather(&status)[0] <= IOERR + 1, "no status was written");
                continue;
            };
            ram.scatter(&status, &[0]);
            match effect {
                Effect::Breaks | Effect::Flush => {}
                Effect::Refused(why) => ram.scatter(&status, &[why]),
                Effect::Identify => ram.scatter(&data, SERIAL),
                Effect::Read(range) => ram.scatter(&data, &disk[range]),
                Effect::Write(range, bytes) => disk[range].copy_from_slice(&bytes),
                Effect::Discard(range) => disk[range.clone()].copy_from_slice(&found[range]),
            }
        }
        ram.check("guest memory");
        if let (Some(disk), Some(found)) = (&self.model, &found) {
            compare("the disk", found, disk);
        }
    }
}
