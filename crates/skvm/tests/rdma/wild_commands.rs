//! Seeded commands that are nearly right.

use fastrand::Rng;
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::command::*;
use skvm_rig::front::rdma::{Adapter, PAGE, Spread};

use crate::adapters::pair;
use crate::canary::Canary;
use crate::host::Host;
use crate::mischief::{edge, low};

pub fn command_anything(rng: &mut Rng, _: &Host, a: &mut Adapter, b: &mut Adapter) {
    // The only pages that it hands over. Their noise becomes rings, requests and address handles.
    let pages = a.pages(128 * PAGE, Spread::Contiguous);
    let arena = a.register(a.domain, &pages, 0, 128 << 12, ALL).unwrap();
    let (_, far) = pair(a, b);
    let (mut ours, theirs) = (Canary::over(a), Canary::over(b));
    let ([own, high], [_, peer]) = (a.gid.words(), b.gid.words());
    let (mut names, mut successes) = (vec![1, 2], [0; 22]);
    for _ in 0..3000 {
        let command = rng
            .choice(
                [MODIFY_QP, MODIFY_QP, CREATE_QP]
                    .into_iter()
                    .chain(2..22)
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        let name = *rng.choice(&names[names.len().saturating_sub(6)..]).unwrap();
        let [first, second, state] = [1..3, 1..3, 0..7].map(|range| rng.u64(range));
        let mut words = match command {
            ADD_PAGES => vec![command, 1, pages.address(0), PAGE],
            CREATE_MR => vec![
                command,
                1,
                15,
                rng.u64(..),
                rng.u64(..9000),
                rng.u64(..9000),
            ],
            CREATE_CQ => vec![command, 1 << rng.u8(..8)],
            CREATE_SRQ => vec![command, 1, 8, 64],
            CREATE_QP => vec![
                command,
                1,
                2 * first,
                1,
                second,
                rng.u64(..2),
                1,
                8,
                256,
                8,
                64,
            ],
            MODIFY_QP => vec![
                command,
                name,
                state,
                15,
                0,
                own,
                high,
                own,
                peer,
                far.number.into(),
                0,
                0,
                1,
                0,
                0,
                1,
            ],
            _ => vec![
                command,
                if rng.bool() { name } else { rng.u64(2..20) },
                first,
            ],
        };
        if matches!(
            command,
            SET_AREA | CREATE_MR | CREATE_CQ | CREATE_SRQ | CREATE_QP
        ) {
            let start = pages.address(rng.u64(..60) * PAGE);
            a.command(&[ADD_PAGES, 1, start, rng.u64(1..68) * PAGE])
                .unwrap();
        }
        match rng.u8(..8) {
            0 => words.truncate(rng.usize(1..=words.len())),
            1 | 2 if command != ADD_PAGES => *rng.choice(&mut words[1..]).unwrap() = edge(rng),
            _ => {}
        }
        let [status, created, ..] = a.command(&words).unwrap();
        successes[usize::try_from(command).unwrap()] += u32::from(status == 0);
        names.extend((status == 0 && command == CREATE_QP).then_some(created));
        a.area.ring(low(name)).unwrap();
    }
    a.perform(&[HELLO, 1]).unwrap();
    ours.expect(&arena, 0, &arena.bytes());
    ours.check(a, "a hostile command");
    theirs.check(b, "a hostile command");
    for command in [
        CREATE_MR, CREATE_CQ, CREATE_SRQ, CREATE_QP, MODIFY_QP, DESTROY_QP,
    ] {
        assert!(
            successes[usize::try_from(command).unwrap()] > 5,
            "{successes:?}"
        );
    }
}
