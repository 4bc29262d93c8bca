//! One HTTP request to a port of this host.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

/// `line` is as `GET /`. Unless `headers` name another, the host is the one that is connected to.
pub fn request(port: u16, line: &str, headers: &[&str], body: &str) -> Reply {
    let mut text = format!("{line} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|it| it.starts_with("Host:")) {
        text += &format!("Host: 127.0.0.1:{port}\r\n");
    }
    text.extend(headers.iter().flat_map(|it| [it, "\r\n"]));
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    stream
        .write_all(format!("{text}\r\n{body}").as_bytes())
        .unwrap();
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).unwrap(), 0, "{line}: {head}");
    }
    let head = head.to_lowercase();
    let len = head
        .lines()
        .find_map(|it| it.strip_prefix("content-length:"));
    let mut body = vec![0; len.unwrap().trim().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    Reply {
        status: head[9..12].parse().unwrap(),
        body: String::from_utf8_lossy(&body).into_owned(),
        head,
    }
}
