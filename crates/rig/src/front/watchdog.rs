//! Hangs up on a back end that takes too long. One thread does it for all, since a thread for
//! each message would take longer than the back end does.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

const ROUND: Duration = Duration::from_millis(500);

static WATCHED: Mutex<Vec<(Instant, Weak<UnixStream>)>> = Mutex::new(Vec::new());

/// Shuts `stream` down after `patience`, unless the result is dropped before.
pub(super) fn watch(stream: &UnixStream, patience: Duration) -> io::Result<Arc<UnixStream>> {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(thread::spawn(patrol)));
    let stream = Arc::new(stream.try_clone()?);
    let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
    watched.push((Instant::now() + patience, Arc::downgrade(&stream)));
    Ok(stream)
}

fn patrol() {
    loop {
        thread::sleep(ROUND);
        let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
        watched.retain(|(deadline, stream)| {
            if *deadline > Instant::now() {
                return stream.strong_count() > 0;
            }
            if let Some(stream) = stream.upgrade() {
                let _ = stream.shutdown(Shutdown::Both);
            }
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn only_a_stream_that_is_still_watched_is_shut_down() {
        let [(mut spared, _a), (mut late, _b)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        drop(watch(&spared, ROUND).unwrap());
        let _watch = watch(&late, ROUND).unwrap();
        late.set_read_timeout(Some(40 * ROUND)).unwrap();
        assert_eq!(late.read(&mut [0]).unwrap(), 0);
        spared.write_all(b"x").unwrap();
    }
}
