//! Measures a slowdown that is smaller than the machine's drift.
//!
//! Two copies of a workload take turns of a few milliseconds on one CPU. The twin that is not
//! sampled has the same timer interrupts, in which the kernel program returns at once.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::target::{Target, Workload};
use super::tools::Tool;
use crate::meter::Binary;

const TURN: Duration = Duration::from_millis(20);
const TURNS: u32 = 8;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value = "frames-30")]
    workload: Workload,
    /// Record with --mode wall
    #[arg(long)]
    wall: bool,
    #[arg(long, default_value_t = 997)]
    rate: u32,
    /// How often the profiler is started
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u32).range(2..))]
    rounds: u32,
    #[command(flatten)]
    binary: Binary,
}

pub fn main(args: Args) -> Result<()> {
    let unwinder = args.binary.path()?;
    let folder = tempfile::tempdir()?;
    let start = || {
        let target = Target::start(args.workload, "3.13", &[], folder.path())?;
        target.signal(libc::SIGSTOP);
        pin(&target).map(|()| target)
    };
    let twins = [start()?, start()?];
    let tool = if args.wall { Tool::UnwinderWall } else { Tool::Unwinder };
    let switches = twins[0].switches()?;
    let mut before = speeds(&twins)?;
    let switches = (twins[0].switches()? - switches) / (TURN * TURNS).as_secs_f64();
    let mut slowdowns = Vec::new();
    for _ in 0..args.rounds {
        let during = sampled_speeds(&twins, tool, &unwinder, args.rate, folder.path())?;
        let after = speeds(&twins)?;
        let slowdown = |twin: usize| 100.0 - 200.0 * during[twin] / (before[twin] + after[twin]);
        slowdowns.push([slowdown(0), slowdown(1), slowdown(0) - slowdown(1)]);
        before = after;
    }
    println!("{} at {} Hz, {switches:.0} switches a second", args.workload.name(), args.rate);
    for (figure, name) in ["The target", "Its twin", "The difference"].iter().enumerate() {
        let values: Vec<_> = slowdowns.iter().map(|round| round[figure]).collect();
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
        println!("{name:16} {mean:5.1}% slower, standard error {:.1}", (variance / count).sqrt());
    }
    Ok(())
}

fn sampled_speeds(
    twins: &[Target; 2],
    tool: Tool,
    unwinder: &Path,
    rate: u32,
    folder: &Path,
) -> Result<[f64; 2]> {
    let mut command = tool.command(unwinder, twins[0].pid(), rate)?;
    let mut profiler = command.current_dir(folder).stderr(Stdio::piped()).spawn()?;
    let mut messages = BufReader::new(profiler.stderr.take().context("no pipe")?);
    messages.read_line(&mut String::new())?;
    // The first samples copy whole stacks, and the first waits are all walked.
    let during = speeds(twins).and_then(|_| speeds(twins));
    // SAFETY: the child has not been waited for, so the pid is still its own.
    unsafe { libc::kill(profiler.id() as i32, libc::SIGINT) };
    let said = std::io::read_to_string(messages)?;
    ensure!(profiler.wait()?.success() && tool.counts(folder)?.samples > 0.0, "{said}");
    during
}

/// Rounds a second, for each twin.
fn speeds(twins: &[Target; 2]) -> Result<[f64; 2]> {
    let mut sums = [(0.0, 0.0); 2];
    for _ in 0..TURNS {
        for (twin, (rounds, seconds)) in twins.iter().zip(&mut sums) {
            let (start, before) = (Instant::now(), twin.rounds()?);
            twin.signal(libc::SIGCONT);
            sleep(TURN);
            twin.signal(libc::SIGSTOP);
            *seconds += start.elapsed().as_secs_f64();
            *rounds += twin.rounds()? - before;
        }
    }
    Ok(sums.map(|(rounds, seconds)| rounds / seconds))
}

fn pin(target: &Target) -> Result<()> {
    let mut taskset = std::process::Command::new("taskset");
    taskset.args(["--all-tasks", "--cpu-list", "--pid", "0"]).arg(target.pid().to_string());
    unwinder_testkit::command::output(&mut taskset).map(drop)
}
