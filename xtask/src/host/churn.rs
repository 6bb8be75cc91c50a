//! What `record --cgroup` costs and misses while processes come and go.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::crowd::Crowd;
use crate::meter::{self, Binary, Meter};

const ROUNDS: u32 = 10;
/// The profiler reads its buffer several times in this time, and does its chores once.
const SETTLING: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binary: Binary,
    /// The processes that live throughout
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(10..))]
    live: u32,
    /// The short processes over the run
    #[arg(long, default_value_t = 20_000)]
    short: u32,
    /// At this default, each live process is sampled in each round
    #[arg(long, default_value_t = 997, value_name = "HZ")]
    rate: u32,
    /// Run `agent`, which hands its profile to the store, and not `record`, which keeps it
    #[arg(long)]
    agent: bool,
}

pub fn run(args: Args) -> Result<()> {
    let binary = args.binary.path()?;
    let how = (args.rate, args.agent);
    let _timing = meter::time_bpf_programs()?;
    println!("  live  set-up s  CPU s until all are sampled  memory MB  open files");
    set_up(&binary, args.live / 10, how)?;
    let (mut crowd, recorder) = set_up(&binary, args.live, how)?;

    println!("\n short  seconds  CPU s  resident MB  memory MB  open files");
    let (start, meter) = (Instant::now(), recorder.meter());
    let each = args.short.div_ceil(ROUNDS);
    for round in 1..=ROUNDS {
        crowd.round(each)?;
        println!(
            "{:6}  {:7.0}  {:5.2}  {:11.1}  {:9.1}  {:10}",
            round * each,
            start.elapsed().as_secs_f64(),
            meter.cpu_seconds()?,
            meter.megabytes("VmRSS:")?,
            megabytes_with_maps(meter)?,
            meter.open_files()?
        );
    }
    let (agent, kernel) = (meter.cpu_seconds()?, meter.bpf_total("run_time_ns:")? / 1e9);
    let workload = crowd.cpu_seconds()? - recorder.workload_seconds_before;
    let stats = recorder.stop()?;
    let count = |name: &str| stats[name].as_f64().with_context(|| format!("no count of {name}"));
    let samples = count("samples")?;
    ensure!(samples > 0.0, "nothing was sampled");
    println!(
        "\nSamples: {samples} ({:.1}% of CPU time times the rate), {} lost, {:.2}% complete {}",
        100.0 * samples / (workload * f64::from(args.rate)),
        count("lost")?,
        100.0 * count("complete")? / samples,
        stats.get("incomplete").map_or(String::new(), Value::to_string)
    );
    if let Ok(cold) = count("finished_in_agent") {
        println!("Finished in the agent: {:.1}%", 100.0 * cold / samples);
    }
    println!("CPU: workload {workload:.1} s, agent {agent:.2} s, BPF programs {kernel:.2} s");
    Ok(())
}

/// Starts to record processes that are already running, and prints what that costs.
fn set_up(binary: &Path, live: u32, how: (u32, bool)) -> Result<(Crowd, Recorder)> {
    let mut crowd = Crowd::start(live)?;
    let start = Instant::now();
    let recorder = Recorder::start(binary, &crowd, how)?;
    let seconds = start.elapsed().as_secs_f64();
    // A process is looked at when it is first sampled, so that is a part of the set-up.
    crowd.round(0)?;
    std::thread::sleep(SETTLING);
    let meter = recorder.meter();
    let (cpu, memory) = (meter.cpu_seconds()?, megabytes_with_maps(meter)?);
    println!("{live:6}  {seconds:8.2}  {cpu:27.2}  {memory:9.1}  {:10}", meter.open_files()?);
    Ok((crowd, recorder))
}

fn megabytes_with_maps(meter: Meter) -> Result<f64> {
    let maps = meter.bpf_total("memlock:")? / 1e6;
    Ok(meter.megabytes("VmRSS:")? - meter.mapped_bpf_megabytes()? + maps)
}

struct Recorder {
    child: Child,
    messages: BufReader<ChildStderr>,
    folder: TempDir,
    workload_seconds_before: f64,
}

impl Recorder {
    /// Returns once it samples.
    fn start(binary: &Path, crowd: &Crowd, (rate, is_agent): (u32, bool)) -> Result<Self> {
        let (folder, workload_seconds_before) = (tempfile::tempdir()?, crowd.cpu_seconds()?);
        let mut record = Command::new(binary);
        let words = match is_agent {
            true => "agent --store store --log-format json --rate",
            false => "record -o out.folded --stats stats.json --rate",
        };
        // Without its environment, the agent exports nowhere.
        record.env_clear().args(words.split(' '));
        record.arg(rate.to_string()).arg("--cgroup").arg(&crowd.cgroup.folder);
        let mut child = record.current_dir(&folder).stderr(Stdio::piped()).spawn()?;
        let messages = BufReader::new(child.stderr.take().context("no messages")?);
        let mut recorder = Self { child, messages, folder, workload_seconds_before };
        let mut first = String::new();
        recorder.messages.read_line(&mut first)?;
        ensure!(
            first.starts_with("Recording") || first.contains("sampling"),
            "the profiler did not start: {first}"
        );
        Ok(recorder)
    }

    fn meter(&self) -> Meter {
        Meter(self.child.id())
    }

    /// Returns its statistics.
    fn stop(mut self) -> Result<Value> {
        // SAFETY: kill takes no pointer, and the pid is still our child's as it is not reaped.
        unsafe { libc::kill(self.child.id() as i32, libc::SIGINT) };
        let messages = std::io::read_to_string(&mut self.messages)?;
        ensure!(self.child.wait()?.success(), "the profiler failed: {messages}");
        // The agent's last line has the counts.
        let stats = fs::read_to_string(self.folder.path().join("stats.json"));
        Ok(stats.as_deref().unwrap_or(messages.lines().last().unwrap_or_default()).parse()?)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
