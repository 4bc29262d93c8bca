//! The fuzzers `split` and `packed`: a ring that changes between any two calls of a `Queue`,
//! which is stopped, killed and recovered.
//!
//! A model says what each call must return, and what every byte of guest memory and every bit of
//! the dirty log must be afterwards.

mod buffers;
mod device;
mod driver;
mod journal;
mod memory;
mod model;

use std::cell::RefCell;

use skvm_vring::{Keeper, Layout, QueueSpec, RingError, recover};
use virtio_bindings::virtio_config::{VIRTIO_F_IN_ORDER, VIRTIO_F_RING_PACKED};
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;

use self::device::Device;
use self::driver::Driver;
use self::journal::Journals;
use self::memory::{Map, Memory, USER};
use crate::input::Input;

const MAX_STEPS: usize = 100;

pub(crate) fn run(layout: Layout, input: &mut Input<'_>) {
    thread_local!(static MEMORY: RefCell<Memory> = RefCell::new(Memory::new()));
    MEMORY.with_borrow_mut(|memory| {
        memory.reset();
        play(layout, memory, input);
        memory.ram.check("guest memory");
    });
}

fn choose_spec(layout: Layout, input: &mut Input<'_>) -> QueueSpec {
    let features = input.features(&[VIRTIO_RING_F_EVENT_IDX, VIRTIO_F_IN_ORDER]);
    let size = match (input.rarely(), layout) {
        (true, _) => input.number32(),
        (false, Layout::Split) => input.pick(&[4, 1, 2, 8, 16, 64]),
        (false, Layout::Packed) => input.pick(&[4, 1, 2, 3, 7, 16, 50]),
    };
    // Each part crosses into another page, so that the dirty log tells them apart.
    let (driver, device) = if size < 512 {
        (0x3038, 0x5030)
    } else {
        (0xd208, 0x9100)
    };
    QueueSpec {
        features: features | u64::from(layout == Layout::Packed) << VIRTIO_F_RING_PACKED,
        size,
        descriptors: input.mostly(USER + 0x1020),
        driver: input.mostly(USER + if size < 2048 { driver } else { 0x40 }),
        device: input.mostly(USER + device),
    }
}

/// Ends early, with `None`, when the ring is refused.
fn play(layout: Layout, memory: &mut Memory, input: &mut Input<'_>) -> Option<()> {
    let (spec, map) = (choose_spec(layout, input), Map::choose(input));
    let position = layout.start() ^ input.number32();
    let ring = model::Ring::new(map, &spec);
    let driver = ring.and_then(|ring| Some((ring.place(position)?, ring)));
    let driver = driver.map(|(place, ring)| Driver::new(&mut memory.ram, ring, map, place));
    let (mut device, mut driver) = (Device::start(memory, map, spec, position)?, driver?);
    let mut journals = input
        .flag()
        .then(|| Journals::new(spec, memory.alarm.clone()));
    let keep = |device: &mut Device, journals: &mut Option<Journals>| {
        if let Some(journals) = journals {
            device.queue.keep(journals.open());
            journals.is_true = true;
        }
    };
    keep(&mut device, &mut journals);
    device.check(memory);

    for _ in 0..MAX_STEPS {
        if input.is_empty() {
            break;
        }
        match input.below(16) {
            0..4 => driver.act(&mut memory.ram, input),
            4..13 => {
                device.act(memory, input);
                device.check(memory);
            }
            13 => journals.iter_mut().for_each(|it| it.spoil(input)),
            choice => {
                let position = match choice {
                    14 => stop(&mut device, memory, journals.as_ref()),
                    _ => crash(&device, memory, &spec, journals.as_ref(), input),
                };
                let Some(next) = Device::start(memory, device.map, spec, position) else {
                    panic!("the position {position:#x} is of no use");
                };
                device = next;
                keep(&mut device, &mut journals);
                device.check(memory);
            }
        }
    }
    journals.iter_mut().for_each(Journals::check);
    Some(())
}

/// With a spoilt journal anything may become of the ring, but of nothing else.
fn accept_ring(device: &Device, memory: &mut Memory) {
    for part in device.ring.written_parts() {
        memory.ram.accept(part);
    }
}

/// Stops the ring in good order, and returns its position.
fn stop(device: &mut Device, memory: &mut Memory, journals: Option<&Journals>) -> u32 {
    device.abandon_all();
    device.publish(&mut memory.ram);
    device.unstage();
    let (position, unfinished) = (device.queue.position(), device.unfinished());
    let (ring, used) = (&device.ring, device.used);
    let journals = journals.filter(|_| !unfinished.is_empty());
    if journals.is_some_and(|journals| !journals.is_true) {
        accept_ring(device, memory);
    } else {
        let is_back = journals.is_some() && ring.put_back(&mut memory.ram, used, &unfinished);
        let avail = if is_back { used } else { device.avail };
        assert_eq!(position, ring.position(avail, used), "the position");
        device.wrote_ring |= is_back;
    }
    device.check(memory);
    position
}

/// Recovers the ring as if its device had died, and returns where to go on.
fn crash(
    device: &Device,
    memory: &mut Memory,
    spec: &QueueSpec,
    journals: Option<&Journals>,
    input: &mut Input<'_>,
) -> u32 {
    let (ring, used, mapped) = (&device.ring, device.used, memory.mapped(device.map));
    let truth = ring.position(used, used);
    let claimed = input.pick(&[truth, ring.layout.start()]) ^ input.number32();
    let keeper = input.pick(&[Keeper::FrontEnd, Keeper::BackEnd]);
    let journal = journals.map(Journals::open);
    let attempt = || {
        recover(
            &mapped,
            spec,
            claimed,
            journal.as_ref().map(|it| (it, keeper)),
        )
    };
    let outcome = attempt();
    if ring.place(claimed).is_none() {
        assert_eq!(outcome, Err(RingError::Position(claimed)));
        return truth;
    }
    if let Err(RingError::Journal(_)) = outcome {
        assert!(journals.is_some_and(|journals| !journals.is_true));
        return truth;
    }
    assert!(
        matches!(outcome, Ok(_) | Err(RingError::Lost)),
        "{outcome:?}"
    );

    let ram = &mut memory.ram;
    let is_split = ring.layout == Layout::Split;
    match journals {
        None => assert!(outcome == Ok(claimed) || !is_split && outcome.is_err()),
        // A packed ring may look as if it had been reset.
        Some(journals) if journals.is_true && (is_split || keeper == Keeper::FrontEnd) => {
            let has_moved = is_split && ram.u16(ring.device.start + 2) != ring.word(used);
            let is_back = !has_moved && ring.put_back(ram, used, &device.unfinished());
            if !is_back {
                assert_eq!(outcome, Ok(claimed), "the journal does not fit the ring");
            } else if is_split || !(used..used + ring.size).any(|at| ring.is_used(ram, at)) {
                assert_eq!(outcome, Ok(truth), "the recovered position");
                // Unless the two areas overlap, so that the first attempt moved the used index.
                if !is_split || ram.u16(ring.device.start + 2) == ring.word(used) {
                    assert_eq!(attempt(), outcome, "a second recovery");
                }
            }
        }
        Some(_) => accept_ring(device, memory),
    }
    outcome.unwrap_or(truth)
}
