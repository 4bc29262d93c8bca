//! What the model expects of the live phases. Its costs come from a calibration of this machine
//! with other traffic, and nothing from these runs.

use std::io;
use std::time::{Duration, Instant};

use skvm_control::sample::Aim;
use skvm_iocm::model::{self, Guest, Host, Scenario, Stream, Waiting};
use skvm_iocm::{Memory, Settings, decide};
use skvm_rig::front::Options;

use super::phases::{FRAME_BYTES, GUESTS, Phase, SETTINGS, WINDOW, compute, speed};
use super::tenants;
use crate::bench::Bench;
use crate::calibrate::calibrate;
use crate::pairs::Comparison;

/// What the guests' driver takes to send and receive a frame, in nanoseconds. A lone guest pauses
/// between frames, so that the I/O core takes each by itself, and the rings' lines change hands as often as they do live.
fn driver_ns(bench: &Bench) -> io::Result<f64> {
    const FRAMES: u32 = 50_000;
    const PAUSE: Duration = Duration::from_micros(2);
    let daemon = bench.serve(&bench.skvm, 1, &tenants::config(1))?;
    let mut tenant = tenants::connect(&daemon, 0, &Options::default(), FRAME_BYTES)?;
    let steps = PAUSE.mul_f64(speed()).as_secs();
    let mut time = |sends: bool| {
        let start = Instant::now();
        for _ in 0..FRAMES {
            compute(steps);
            if sends {
                tenant.send(1, 128).map_err(io::Error::other)?;
            }
        }
        io::Result::Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(FRAMES))
    };
    let times = (0..bench.options.rounds).map(|_| Ok([time(true)? - time(false)?; 2]));
    Ok(Comparison::of(times.collect::<io::Result<_>>()?).skvm)
}

fn modelled(phase: Phase, driver_ns: f64) -> model::Phase {
    let stream = Stream {
        frame_bytes: FRAME_BYTES.into(),
        compute_ns: phase.compute().as_secs_f64() * 1e9 + driver_ns,
        burn_ns: 0.0,
        burst: 1,
        window: WINDOW,
        rate: (phase == Phase::Idle).then_some(200.0),
        interrupt_every: None,
        waiting: Waiting::Sleep,
    };
    model::Phase::new(
        format!("{phase:?}"),
        phase.length(),
        vec![Guest::Io(stream); GUESTS],
    )
}

/// The largest error in percent, over the three settings and both busy phases.
pub fn worst_error(bench: &Bench) -> io::Result<f64> {
    let (runs, driver_ns) = (bench.runs()?, driver_ns(bench)?);
    eprintln!("  the guests' driver takes {driver_ns:.0} ns a frame");
    let scenario = Scenario {
        host: Host {
            grain: 1,
            ..Host::new(2)
        },
        phases: Phase::ALL.map(|phase| modelled(phase, driver_ns)).into(),
        seed: 1,
    };
    let costs = calibrate(bench)?.without_vms();
    let mut worst = 0.0_f64;
    for (setting, [min, max]) in SETTINGS.into_iter().enumerate() {
        let (settings, mut memory) = (
            Settings {
                min,
                max,
                aim: Aim::Throughput,
            },
            Memory::default(),
        );
        let trace = scenario.run(&costs, min, |sample| {
            Some(decide(&settings, &mut memory, sample)?.change)
        });
        for phase in [Phase::Io, Phase::Cpu] {
            let predicted = trace.phases[phase as usize].operations_per_second;
            let live = runs.median(setting, phase);
            let error = 100.0 * (predicted / live - 1.0);
            eprintln!(
                "  {phase:?}, {min} to {max} I/O cores: {predicted:.0} for {live:.0} frames/s, {error:+.0}%"
            );
            worst = worst.max(error.abs());
        }
    }
    Ok(worst)
}
