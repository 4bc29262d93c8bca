//! Which requests have completions, and which completions have events.

use skvm_rig::front::rdma::{
    Adapter, Arming, Attributes, Endpoint, Event, Remote, Request, Shape, State, Status, connect,
    flag,
};

use crate::adapters::{EVENT_BUFFERS, expect, expect_events, expect_nothing, pair};

cases!(
    unsignalled_requests_free_their_slots_without_a_completion,
    a_queue_pair_that_signals_all_has_a_completion_for_each,
    an_arming_gives_one_event_for_the_next_completion,
    a_solicited_arming_waits_for_a_solicited_or_failed_completion,
    no_event_is_lost_between_arming_and_polling,
    events_wait_until_there_are_buffers,
    an_overflow_fails_the_queue_and_all_its_queue_pairs,
    the_first_request_to_a_queue_pair_that_cannot_send_yet_is_an_event,
);

fn nothing() -> Request<'static> {
    Request::write(&[], Remote::default())
}

#[track_caller]
fn pass(near: &mut Endpoint, far: &mut Endpoint, flags: u32) {
    far.receive(1, &[]).unwrap();
    near.run(&Request::send(&[]).with(flags)).unwrap();
    expect(&mut far.received, 1, Status::Success);
}

fn unsignalled_requests_free_their_slots_without_a_completion(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, _far) = pair(a, b);
    for id in 1..=10 {
        (0..14).for_each(|_| near.post(&nothing().unsignalled()).unwrap());
        near.post(&nothing().id(id)).unwrap();
        expect(&mut near.sent, id, Status::Success);
        // A program may post again as soon as it has seen the completion.
        assert_eq!(near.send_ring.used(), 0);
    }
    expect_nothing(&mut near.sent);
}

fn a_queue_pair_that_signals_all_has_a_completion_for_each(a: &mut Adapter, b: &mut Adapter) {
    let shape = Shape {
        signal_all: true,
        ..Shape::default()
    };
    let (mut near, _far) = connect(a, b, &shape, &Attributes::default()).unwrap();
    (0..5).for_each(|id| near.post(&nothing().id(id).unsignalled()).unwrap());
    for id in 0..5 {
        expect(&mut near.sent, id, Status::Success);
    }
}

fn an_arming_gives_one_event_for_the_next_completion(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair(a, b);
    pass(&mut near, &mut far, 0);
    expect_events(b, &[]);
    for _ in 0..3 {
        near.sent.arm(Arming::All);
        far.received.arm(Arming::All);
        expect_events(b, &[]);
        for is_first in [true, false] {
            pass(&mut near, &mut far, 0);
            let count = usize::from(is_first);
            expect_events(a, &[Event::Completion(near.sent.handle)][..count]);
            expect_events(b, &[Event::Completion(far.received.handle)][..count]);
        }
    }
}

fn a_solicited_arming_waits_for_a_solicited_or_failed_completion(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair(a, b);
    let event = [Event::Completion(far.received.handle)];
    near.sent.arm(Arming::Solicited);
    far.received.arm(Arming::Solicited);
    pass(&mut near, &mut far, 0);
    expect_events(b, &[]);
    pass(&mut near, &mut far, flag::SOLICITED);
    expect_events(b, &event);
    // The flag is for the receiver alone.
    expect_events(a, &[]);

    far.received.arm(Arming::Solicited);
    far.receive(2, &[]).unwrap();
    b.modify(&far, State::Error).unwrap();
    expect_events(b, &event);
    expect(&mut far.received, 2, Status::Flushed);
}

fn no_event_is_lost_between_arming_and_polling(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair(a, b);
    for round in 0..1000 {
        far.receive(round, &[]).unwrap();
        near.post(&Request::send(&[])).unwrap();
        // The completion comes before, during or after the arming.
        (0..round % 50).for_each(|_| std::hint::spin_loop());
        far.received.arm(Arming::All);
        while far.received.poll().unwrap().is_none() {
            assert_eq!(b.event().unwrap(), Event::Completion(far.received.handle));
        }
        expect(&mut near.sent, 0, Status::Success);
    }
}

fn events_wait_until_there_are_buffers(a: &mut Adapter, b: &mut Adapter) {
    let mut expected = Vec::new();
    for _ in 0..2 * EVENT_BUFFERS + 3 {
        let (mut near, mut far) = pair(a, b);
        far.received.arm(Arming::All);
        pass(&mut near, &mut far, 0);
        expected.push(Event::Completion(far.received.handle));
    }
    expect_events(b, &expected);
}

fn an_overflow_fails_the_queue_and_all_its_queue_pairs(a: &mut Adapter, b: &mut Adapter) {
    let mut small = a.completion_queue(4).unwrap();
    let mut near = a
        .queue_pair(&Shape::default(), small.handle, small.handle)
        .unwrap();
    let mut far = b.endpoint(&Shape::default()).unwrap();
    a.join(&mut near, far.name(), &Attributes::default())
        .unwrap();
    b.join(&mut far, near.name(), &Attributes::default())
        .unwrap();
    let other = a.completion_queue(4).unwrap().handle;
    let idle = a
        .queue_pair(&Shape::default(), other, small.handle)
        .unwrap();
    a.modify(&idle, State::Init).unwrap();
    (0..6).for_each(|id| near.post(&nothing().id(id)).unwrap());
    expect_events(
        a,
        &[
            Event::Overflow(small.handle),
            Event::Fatal(near.number),
            Event::Fatal(idle.number),
        ],
    );
    assert_eq!(a.state(&near).unwrap(), State::Error);
    for id in 0..3 {
        expect(&mut small, id, Status::Success);
    }
    expect_nothing(&mut small);
    let (mut near, mut far) = pair(a, b);
    pass(&mut near, &mut far, 0);
}

fn the_first_request_to_a_queue_pair_that_cannot_send_yet_is_an_event(
    a: &mut Adapter,
    b: &mut Adapter,
) {
    let [mut near, mut far] = [&mut *a, &mut *b].map(|it| it.endpoint(&Shape::default()).unwrap());
    a.join(&mut near, far.name(), &Attributes::default())
        .unwrap();
    far.peer = near.name();
    b.modify(&far, State::Init).unwrap();
    b.modify(&far, State::ReadyToReceive).unwrap();
    (0..2).for_each(|_| pass(&mut near, &mut far, 0));
    expect_events(b, &[Event::Established(far.number)]);
}
