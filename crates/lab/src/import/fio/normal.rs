//! What fio prints by default.

use super::{ALL_CLIENTS, DIRECTIONS, Flow, Job};
use crate::import::Fault;
use crate::import::scan::{self, number, rounded, suffixed, word_after};
use crate::reading::Reading;

const JOB: &str = ": (groupid=";

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    if !text.contains(JOB) && !text.contains(": (g=0): rw=") {
        return Ok(Vec::new());
    }
    let runs = scan::sections(text, is_version);
    if runs.is_empty() {
        return Ok(vec![run(text)?]);
    }
    // A version may also stand alone, as the answer to `fio --version`.
    let started = runs
        .into_iter()
        .filter(|it| it.contains(JOB) || it.contains("\nStarting "));
    let readings: Vec<_> = started.map(run).collect::<Result<_, _>>()?;
    match text.rfind(": (g=0): rw=") > text.rfind(JOB) {
        true => Err(Fault::lacks("the result of its jobs")),
        false => Ok(readings),
    }
}

fn is_version(line: &str) -> bool {
    line.strip_prefix("fio-")
        .is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()) && !it.contains(' '))
}

fn run(text: &str) -> Result<Reading, Fault> {
    let sections = scan::sections(text, |line| line.contains(JOB));
    let jobs: Vec<_> = sections
        .iter()
        .map(|it| job(it))
        .collect::<Result<_, _>>()?;
    let last = jobs.last().zip(sections.last());
    let (job, rest) = last.ok_or_else(|| Fault::lacks("the result of its jobs"))?;
    let servers = text
        .lines()
        .filter(|it| it.starts_with("hostname="))
        .count();
    if job.name == ALL_CLIENTS {
        rest.find(" short=")
            .ok_or_else(|| Fault::lacks("the end of All clients"))?;
    } else if servers > 1 {
        return Err(Fault::lacks(ALL_CLIENTS));
    } else if !rest.contains("Run status group ") {
        return Err(Fault::lacks("the line Run status"));
    }
    let version = text
        .lines()
        .next()
        .map(str::trim)
        .filter(|it| is_version(it));
    Ok(super::reading(
        version.or(word_after(text, ", fio=")),
        &jobs,
    ))
}

fn job(text: &str) -> Result<Job, Fault> {
    let mut lines = text.lines().map(str::trim);
    let heading = lines.next().unwrap_or_default();
    let whole = |label| {
        word_after(heading, label)?
            .trim_end_matches(':')
            .parse()
            .ok()
    };
    let (group, error) = whole("(groupid=")
        .zip(whole("err="))
        .ok_or_else(|| Fault::lacks("a job's heading"))?;
    let name = heading.split(JOB).next().unwrap_or_default().to_owned();
    let mut job = Job {
        name,
        group,
        error,
        ..Job::default()
    };
    let issued = word_after(text, "issued rwts: total=").or(word_after(text, "issued rwt: total="));
    let (mut current, mut scale) = (None, None);
    for line in lines.take_while(|it| !it.starts_with("Run status")) {
        let (label, figures) = line.split_once(':').unwrap_or_default();
        if let Some(index) = DIRECTIONS.iter().position(|it| *it == label.trim()) {
            let issued = issued.and_then(|it| number(it.split(',').nth(index)?));
            let flow = rates(&figures.to_lowercase(), issued);
            job.flows[index] = flow.ok_or_else(|| Fault::lacks("a job's line of rates"))?;
            (current, scale) = (Some(index), None);
        }
        let Some(flow) = current.map(|index| &mut job.flows[index]) else {
            continue;
        };
        if label.starts_with("clat (") {
            let time = |name| {
                Some(rounded(
                    count(word_after(figures, name)?)? * microseconds(label)?,
                ))
            };
            (flow.mean, flow.max) = (time("avg="), time("max="));
        } else if label.contains(" percentiles (") {
            scale = microseconds(label).filter(|_| label.starts_with("clat"));
        } else if let Some((cells, scale)) = line.strip_prefix('|').zip(scale) {
            flow.percentiles.extend(cells.split(']').filter_map(|cell| {
                let (share, time) = cell.trim_start_matches(',').split_once("th=[")?;
                Some((number(share)?, rounded(number(time)? * scale)))
            }));
        }
    }
    Ok(job)
}

/// `iops=17.4k, bw=67.9mib/s (71.2mb/s)(68.0mib/1001msec)`, or before version 3
/// `io=1024.0mb, bw=12345kb/s, iops=3086, runt= 84938msec`.
fn rates(line: &str, issued: Option<f64>) -> Option<Flow> {
    let printed = word_after(line, "iops=")?;
    let mut iops = count(printed)?;
    // With a k it has only three digits. The count of requests gives more, where it agrees.
    let milliseconds = line
        .rsplit('/')
        .next()
        .and_then(|it| number(it.split_once("msec")?.0));
    if let Some((issued, milliseconds)) = issued
        .zip(milliseconds)
        .filter(|_| number(printed).is_none())
    {
        let exact = (issued * 1e3 / milliseconds).round();
        if (exact / iops - 1.0).abs() < 0.01 {
            iops = exact;
        }
    }
    let (digits, unit) = suffixed(word_after(line, "bw=")?)?;
    let (power, _) = (0..)
        .zip("bkmgt".chars())
        .find(|it| unit.starts_with(it.1))?;
    let base: f64 = if unit.contains('i') || line.contains("runt=") {
        1024.0
    } else {
        1000.0
    };
    Some(Flow {
        iops,
        bytes_per_s: (digits * base.powi(power)).round(),
        ..Flow::default()
    })
}

fn count(word: &str) -> Option<f64> {
    match suffixed(word)? {
        (digits, "") => Some(digits),
        (digits, "k" | "K") => Some(rounded(digits * 1e3)),
        (digits, "m" | "M") => Some(rounded(digits * 1e6)),
        _ => None,
    }
}

fn microseconds(label: &str) -> Option<f64> {
    let units = [("(nsec)", 1e-3), ("(usec)", 1.0), ("(msec)", 1e3)];
    units.iter().find(|it| label.contains(it.0)).map(|it| it.1)
}
