//! Recordings that are old, cut short, damaged, or no recordings at all.

use std::io::{self, BufReader, Read};
use std::time::Duration;

use skvm_control::sample::{Aim, QueueId};
use skvm_host::cpu::Cpu;
use skvm_iocm::Kind;
use skvm_iocm::recording::{Error, Reader};

/// Every later skvm must read this file as this one does.
const FIRST_VERSION: &str = include_str!("recording-v1.jsonl");

fn count(file: &[u8]) -> Result<(usize, bool), Error> {
    let (mut reader, mut samples) = (Reader::new(file)?, 0);
    while reader.read()?.is_some() {
        samples += 1;
    }
    Ok((samples, reader.is_cut_short()))
}

#[test]
fn version_one_reads_as_documented_even_with_a_bom_and_crlf() {
    for file in [
        FIRST_VERSION.to_owned(),
        format!("\u{feff}{}\r\n", FIRST_VERSION.replace('\n', "\r\n")),
    ] {
        let mut reader = Reader::new(file.as_bytes()).unwrap();
        assert_eq!(reader.header().devices, ["web1", "db"]);
        assert_eq!(
            reader.header().settings.aim,
            Aim::Latency(Duration::from_micros(50))
        );
        let (sample, decision) = reader.read().unwrap().unwrap();
        let (busy, silent) = (sample.queues[0], sample.queues[1]);
        assert_eq!(
            (busy.core, busy.throttled, busy.node),
            (Some(Cpu(7)), true, Some(1))
        );
        assert_eq!(
            (busy.operations, busy.bytes, busy.batches),
            (9000, 576_000, 300)
        );
        assert_eq!((silent.pinned, silent.operations), (true, 0));
        assert_eq!((busy.vm, sample.vcpus.age.as_millis()), (Some(1), 20));
        assert_eq!((sample.vcpus.total().run.as_millis(), decision), (52, None));
        let decision = reader.read().unwrap().unwrap().1.unwrap();
        assert_eq!(decision.kind, Kind::AddCore);
        assert_eq!(
            decision.change.moves,
            [(
                QueueId {
                    device: 0,
                    index: 0
                },
                Some(Cpu(6))
            )]
        );
        assert!(reader.read().unwrap().is_none());
    }
}

#[test]
fn a_file_that_is_cut_anywhere_keeps_its_whole_lines() {
    let file = FIRST_VERSION.as_bytes();
    for end in FIRST_VERSION.find('\n').unwrap()..=file.len() {
        let is_whole = file[end - 1] == b'\n' || file.get(end) == Some(&b'\n');
        let lines = FIRST_VERSION[..end].lines().count() - usize::from(!is_whole);
        assert_eq!(
            count(&file[..end]).unwrap(),
            (lines - 1, !is_whole),
            "{end}"
        );
    }
}

#[test]
fn each_kind_of_bad_file_has_its_own_error() {
    let error = |file: String| count(file.as_bytes()).unwrap_err();
    assert!(matches!(error(String::new()), Error::NotARecording));
    assert!(matches!(
        error("[[net]]\n".to_owned()),
        Error::NotARecording
    ));
    assert!(matches!(
        error(FIRST_VERSION.replace("\"version\":1", "\"version\":2")),
        Error::Version(2)
    ));
    assert!(matches!(
        error(FIRST_VERSION.replacen("9000", "-1", 1)),
        Error::Damaged(2, _)
    ));
    assert!(matches!(
        error(format!("{FIRST_VERSION}{}\n", "[".repeat(100_000))),
        Error::Damaged(4, _)
    ));
    let endless = FIRST_VERSION.as_bytes().chain(io::repeat(b'['));
    let mut reader = Reader::new(BufReader::new(endless)).unwrap();
    let error = (0..3).find_map(|_| reader.read().err());
    assert!(matches!(error, Some(Error::TooLong(4))));
}
