//! Requests to the shell on a host, over any pair of streams. `agent.sh` is the other end.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::job::quote;

/// The most bytes of a job's standard output.
pub const MAX_OUTPUT: usize = 16 << 20;
/// How often a wait looks whether it is to end.
const GLANCE: Duration = Duration::from_millis(100);
/// How long the agent's own functions may take, which stop and undo things.
const PATIENCE: Duration = Duration::from_secs(900);

/// Tells this process from an earlier one that ran the same campaign.
static LAB: LazyLock<u64> = LazyLock::new(crate::run::random_seed);

/// What a request left.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: i32,
    pub output: Vec<u8>,
    pub errors: String,
    /// The CPU time of a job, with its children's.
    pub cpu: Duration,
    /// When it was heard to have ended.
    pub ended: Instant,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.output).into_owned()
    }

    /// The last lines that it wrote, as one.
    pub fn last_words(&self) -> String {
        let text = if self.errors.trim().is_empty() {
            self.text()
        } else {
            self.errors.clone()
        };
        let lines: Vec<_> = text
            .lines()
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .collect();
        let words = lines[lines.len().saturating_sub(3)..].join("; ");
        words.chars().take(500).collect()
    }
}

/// Why there is no reply.
#[derive(Clone, Debug)]
pub enum Silence {
    /// The shell has ended, or cannot be reached.
    Lost,
    /// The job took too long, and was stopped with this reply.
    Late(Reply),
    /// The user wants to stop.
    Interrupted,
}

/// Who an agent works for. It clears up only after agents with the same `tag`.
pub struct Charter<'a> {
    /// Names the host, since namespaces share their folders.
    pub tag: String,
    /// Names the campaign.
    pub campaign: &'a str,
    /// How long it waits for a sign of life; for ever if none.
    pub lease: Option<Duration>,
}

type Requests = Arc<Mutex<Box<dyn Write + Send>>>;

/// A shell on a host. Dropping this ends the shell's input, upon which it clears up.
pub struct Agent {
    requests: Requests,
    replies: Receiver<Reply>,
}

impl Agent {
    /// A shell that has ended shows at the first request.
    pub fn start(
        to: impl Write + Send + 'static,
        from: impl Read + Send + 'static,
        charter: &Charter,
    ) -> Self {
        // No job's output passes for a reply by chance.
        let token = format!("skvm-{:016x}", crate::run::random_seed());
        let lease = charter.lease.unwrap_or_default().as_secs();
        let (tag, campaign) = (quote(&charter.tag), quote(charter.campaign));
        let (report, replies) = mpsc::channel();
        let agent = Self {
            requests: Arc::new(Mutex::new(Box::new(to))),
            replies,
        };
        let greeting = format!(
            "token={token} tag={tag} campaign={campaign} lab={} lease={lease}",
            *LAB
        );
        thread::spawn(move || {
            let mut from = BufReader::new(from);
            while let Ok(reply) = read_reply(&mut from, &token) {
                let _ = report.send(reply);
            }
        });
        let _ = agent.send(&format!("{greeting}\n{}", include_str!("agent.sh")));
        if let Some(lease) = charter.lease {
            let requests = Arc::downgrade(&agent.requests);
            thread::spawn(move || {
                while requests
                    .upgrade()
                    .is_some_and(|it| send(&it, "beat").is_ok())
                {
                    thread::sleep(lease / 4);
                }
            });
        }
        agent
    }

    /// Runs shell code that has no reply.
    pub fn send(&self, code: &str) -> Result<(), Silence> {
        send(&self.requests, code)
    }

    /// Calls one of the agent's functions.
    pub fn ask(&self, function: &str, arguments: &[&str]) -> Result<Reply, Silence> {
        let arguments: Vec<_> = arguments.iter().map(|it| quote(it)).collect();
        let answer = match function {
            "stop" | "undo_own" | "inherit" => "answer_later",
            _ => "answer",
        };
        self.send(&format!("{answer} {function} {}", arguments.join(" ")))?;
        self.replies
            .recv_timeout(PATIENCE)
            .map_err(|_| Silence::Lost)
    }

    /// Runs a script, and stops it when its time is up or `interrupted` is set.
    pub fn run(
        &self,
        script: &str,
        patience: Duration,
        interrupted: &AtomicBool,
    ) -> Result<Reply, Silence> {
        let start = Instant::now();
        self.send(&format!("run {}", quote(script)))?;
        while !interrupted.load(Ordering::Relaxed) && start.elapsed() < patience {
            match self.replies.recv_timeout(GLANCE) {
                Err(RecvTimeoutError::Timeout) => {}
                reply => return reply.map_err(|_| Silence::Lost),
            }
        }
        self.send("stop step")?;
        let reply = self
            .replies
            .recv_timeout(Duration::from_secs(60))
            .map_err(|_| Silence::Lost)?;
        Err(match interrupted.load(Ordering::Relaxed) {
            true => Silence::Interrupted,
            false => Silence::Late(reply),
        })
    }
}

/// In braces, so that the shell runs nothing of a request that is cut off.
fn send(requests: &Requests, code: &str) -> Result<(), Silence> {
    let mut to = requests.lock().map_err(|_| Silence::Lost)?;
    to.write_all(format!("{{\n{code}\n}}\n").as_bytes())
        .map_err(|_| Silence::Lost)
}

fn read_reply(from: &mut impl BufRead, token: &str) -> io::Result<Reply> {
    // A login may print anything first.
    let status = loop {
        let line = read_line(from)?;
        let line = String::from_utf8_lossy(&line);
        if let Some(status) = line
            .strip_prefix(token)
            .and_then(|it| it.trim().parse().ok())
        {
            break status;
        }
    };
    let ended = Instant::now();
    let mut part = || {
        let mut bytes = Vec::new();
        loop {
            let line = read_line(from)?;
            if line.strip_suffix(b"\n") == Some(token.as_bytes()) {
                bytes.pop();
                return Ok(bytes);
            }
            bytes.extend(line);
            if bytes.len() > 2 * MAX_OUTPUT {
                return Err(io::Error::from(io::ErrorKind::InvalidData));
            }
        }
    };
    let (times, output, errors) = (part()?, part()?, part()?);
    Ok(Reply {
        cpu: children_time(&String::from_utf8_lossy(&times)),
        errors: String::from_utf8_lossy(&errors).into_owned(),
        status,
        output,
        ended,
    })
}

fn read_line(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    match from
        .take(2 * MAX_OUTPUT as u64)
        .read_until(b'\n', &mut line)?
    {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line),
    }
}

/// The second line of `times`, such as `0m1.250000s 0m0.030000s`.
fn children_time(times: &str) -> Duration {
    let seconds = times
        .lines()
        .nth(1)
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(|time| {
            let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
            Some(minutes.parse::<f64>().ok()? * 60.0 + seconds.parse::<f64>().ok()?)
        });
    Duration::try_from_secs_f64(seconds.sum()).unwrap_or_default()
}
