//! One profiler watching one workload, once.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::target::{Target, Workload};
use super::tools::Tool;
use crate::meter::Meter;

/// The profiler's start-up is over by then.
const SETTLING: Duration = Duration::from_millis(1500);
const BASELINE: Duration = Duration::from_millis(750);

pub const FIGURES: [&str; 12] = [
    "steady µs/sample",
    "of it BPF",
    "whole µs/sample",
    "slowdown %",
    "MB",
    "start ms",
    "stop ms",
    "delivered %",
    "complete %",
    "lost",
    "wakes/s",
    "% of a CPU",
];

/// In the order of [`FIGURES`].
pub type Figures = [Option<f64>; FIGURES.len()];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trial {
    pub workload: Workload,
    pub rate: u32,
    pub tool: Tool,
}

/// Counters at one moment.
struct Reading {
    time: Instant,
    agent: f64,
    bpf: f64,
    wakes: f64,
    rounds: f64,
}

impl Reading {
    fn take(profiler: Meter, target: &Target) -> Result<Self> {
        Ok(Self {
            time: Instant::now(),
            agent: profiler.cpu_seconds()?,
            bpf: profiler.bpf_total("run_time_ns:")? / 1e9,
            wakes: profiler.status("voluntary_ctxt_switches:")?,
            rounds: target.rounds()?,
        })
    }
}

impl Trial {
    pub fn run(self, unwinder: &Path, python: &str, length: Duration) -> Result<Figures> {
        let folder = tempfile::tempdir()?;
        let (version, options) = self.tool.needs(python);
        let target = Target::start(self.workload, version, options, folder.path())?;
        // What a tool needs the target to be started with is a part of its slowdown.
        let unwatched = || match options {
            [] => speed(&target),
            _ => {
                target.signal(libc::SIGSTOP);
                let plain = speed(&Target::start(self.workload, version, &[], folder.path())?);
                target.signal(libc::SIGCONT);
                plain
            }
        };
        let before = unwatched()?;
        let mut command = self.tool.command(unwinder, target.pid(), self.rate)?;
        let (messages, pipe) = std::io::pipe()?;
        let launched = Instant::now();
        let profiler =
            command.current_dir(&folder).stdout(pipe.try_clone()?).stderr(pipe).spawn()?;
        drop(command);
        let mut messages = BufReader::new(messages)
            .split(b'\n')
            .map_while(Result::ok)
            .map(|line| String::from_utf8_lossy(&line).into_owned());
        let start = self
            .tool
            .ready_line()
            .and_then(|ready| messages.find(|line| line.contains(ready)))
            .map(|_| launched.elapsed());
        let said = std::thread::spawn(move || messages.last().unwrap_or_default());
        let (meter, began) = (Meter(profiler.id()), Instant::now());
        sleep(SETTLING);
        let first = Reading::take(meter, &target)?;
        sleep(length.saturating_sub(SETTLING));
        let last = Reading::take(meter, &target)?;
        let maps = meter.bpf_total("memlock:")? / 1e6 - meter.mapped_bpf_megabytes().unwrap_or(0.0);
        let (recorded, stopped) = (began.elapsed().as_secs_f64(), Instant::now());
        // SAFETY: the child has not been waited for, so the pid is still its own.
        unsafe { libc::kill(profiler.id() as i32, libc::SIGINT) };
        let (own_cpu, mut megabytes) = reap(profiler)?;
        let mut later_cpu = 0.0;
        for step in self.tool.later_steps() {
            let (cpu, peak) = reap(
                Command::new("sh")
                    .args(["-c", step])
                    .current_dir(&folder)
                    .stderr(std::process::Stdio::null())
                    .spawn()?,
            )?;
            (later_cpu, megabytes) = (later_cpu + cpu, megabytes.max(peak));
        }
        let stop = stopped.elapsed();
        let counts = self
            .tool
            .counts(folder.path())
            .map_err(|error| error.context(said.join().unwrap_or_default()))?;
        let baseline = (before + unwatched()?) / 2.0;
        let window = (last.time - first.time).as_secs_f64();
        let per_sample = |seconds: f64, share: f64| {
            (counts.samples > 0.0).then(|| seconds * 1e6 / (counts.samples * share))
        };
        let share = window / recorded;
        let steady_cpu = last.agent - first.agent + last.bpf - first.bpf;
        Ok([
            per_sample(steady_cpu + later_cpu * share, share),
            per_sample(last.bpf - first.bpf, share).filter(|_| last.bpf > 0.0),
            per_sample(own_cpu + later_cpu + last.bpf, 1.0),
            (baseline > 0.0)
                .then(|| 100.0 * (1.0 - (last.rounds - first.rounds) / window / baseline)),
            Some(megabytes + maps),
            start.map(|start| start.as_secs_f64() * 1e3),
            Some(stop.as_secs_f64() * 1e3),
            (counts.samples > 0.0)
                .then(|| 100.0 * counts.samples / (recorded * f64::from(self.rate))),
            counts
                .complete
                .filter(|_| counts.samples > 0.0)
                .map(|complete| 100.0 * complete / counts.samples),
            counts.lost,
            Some((last.wakes - first.wakes) / window),
            Some(100.0 * (steady_cpu + later_cpu * share) / window),
        ])
    }
}

/// Rounds a second.
fn speed(target: &Target) -> Result<f64> {
    let (start, before) = (Instant::now(), target.rounds()?);
    sleep(BASELINE);
    Ok((target.rounds()? - before) / start.elapsed().as_secs_f64())
}

/// Waits for a process, and returns its CPU seconds and its peak megabytes.
fn reap(child: Child) -> Result<(f64, f64)> {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only that and `status`.
    let (reaped, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        (libc::wait4(child.id() as i32, &mut status, 0, &mut usage), usage)
    };
    ensure!(reaped > 0, "cannot wait for a profiler");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok((seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_maxrss as f64 * 1024.0 / 1e6))
}
