//! A gate with a thread of its own, and connections to it.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use skvm_fabric::handshake::{self, Error};
use skvm_fabric::{Gate, Secret, Session};

pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn secret(letter: u8) -> Secret {
    Secret::parse(&[letter; 32]).unwrap()
}

/// It has the secret `a`.
pub struct Port {
    pub address: SocketAddr,
    arrivals: Receiver<(SocketAddr, Result<Session, Error>)>,
}

impl Port {
    pub fn open() -> Self {
        let mut gate = Gate::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (address, (sender, arrivals)) = (gate.address().unwrap(), mpsc::channel());
        thread::spawn(move || {
            loop {
                for arrival in gate.attend(|| Some(secret(b'a'))) {
                    let _ = sender.send(arrival);
                }
            }
        });
        Self { address, arrivals }
    }

    pub fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// The next handshake to end.
    pub fn next(&self) -> Result<Session, Error> {
        self.arrivals.recv_timeout(PATIENCE).unwrap().1
    }

    /// Both ends of a session, the dialler's first.
    pub fn sessions(&self) -> [Session; 2] {
        let dialled = handshake::dial(self.connect(), &secret(b'a')).unwrap();
        [dialled, self.next().unwrap()]
    }

    /// A connection through a wire that may `spoil` each byte, given its direction (0 is inward) and
    /// its offset. What went inward comes on the channel at the end.
    pub fn connect_through(
        &self,
        spoil: impl Fn(usize, usize, &mut u8) + Copy + Send + 'static,
    ) -> (TcpStream, Receiver<Vec<u8>>) {
        let ([ours, near], far, (tape, recording)) = (pair(), self.connect(), mpsc::channel());
        for (direction, ends) in [[&near, &far], [&far, &near]].into_iter().enumerate() {
            let ([mut from, mut to], tape) = (ends.map(|it| it.try_clone().unwrap()), tape.clone());
            thread::spawn(move || {
                let (mut byte, mut all) = ([0], Vec::new());
                while from.read_exact(&mut byte).is_ok() {
                    spoil(direction, all.len(), &mut byte[0]);
                    all.extend(byte);
                    let _ = to.write_all(&byte);
                }
                let _ = to.shutdown(Shutdown::Write);
                let _ = (direction == 0).then(|| tape.send(all));
            });
        }
        (ours, recording)
    }
}

/// The two ends of a connection.
pub fn pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [near, listener.accept().unwrap().0]
}

/// All that comes until the other side closes.
pub fn rest(mut socket: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    bytes
}
