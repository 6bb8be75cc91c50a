//! `unwinder record`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use unwinder_common::Stop;

use super::failure::Failure;
use super::files::{OutputArgs, OutputFile};
use super::gil;
use super::launch::Caller;
use super::recording::{End, Recording};
use super::sampling::SamplingArgs;
use super::target::TargetArgs;
use crate::capture::{Options, Stats, Unwind};
use crate::formats::spelling::{self, thousands};

/// The status of a profiler that failed, where 1 could be its command's.
const PROFILER_FAILED: u8 = 125;
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
/// A reason that holds for this share of the samples is explained.
const NOTABLE_SHARE: f64 = 0.05;

/// Sample a command, processes, a cgroup or the host, and write a profile
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo unwinder record -- python3 app.py
  sudo unwinder record -p 1234 -d 30s -o app.svg -o app.pb.gz
  sudo unwinder record --all -d 1m --by process")]
#[command(group(clap::ArgGroup::new("target").required(true)))]
pub struct Args {
    #[command(flatten)]
    sampling: SamplingArgs,
    /// How to unwind native frames
    #[arg(long, value_enum, default_value_t, value_name = "METHOD")]
    unwind: Unwind,
    /// Show inlined functions, and the file and line of native frames, from debug information
    #[arg(long)]
    native_lines: bool,
    /// Another place to look for separate debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Write counts of samples, reasons and unwind methods as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let failed = if self.target.command.is_empty() { 1 } else { PROFILER_FAILED };
        super::print_warnings();
        self.record().unwrap_or_else(|error| Failure::report(&error, failed))
    }

    fn record(self) -> Result<ExitCode> {
        if let Some(missing) = self.debug_dir.iter().find(|folder| !folder.is_dir()) {
            return Err(Failure::new(
                1,
                format!("there is no folder {}", missing.display()),
                "check --debug-dir",
            )
            .into());
        }
        let owner = Caller::find(self.target.as_root).map(Caller::ids);
        let outputs = self.output.prepare("profile", owner)?;
        let stats_file =
            self.stats.as_deref().map(|path| OutputFile::prepare(path, owner)).transpose()?;
        let options = Options {
            unwind: self.unwind,
            debug_folders: self.debug_dir,
            native_lines: self.native_lines,
            sources: outputs.wants_source(),
            ..self.sampling.options(&self.target)
        };
        let title = self.target.title();
        let mut recording = Recording::start(&self.target, &options)?;
        if self.target.command.is_empty() {
            say(&format!(
                "Recording {} at {} Hz; Ctrl-C ends it\n",
                title.escape_debug(),
                options.rate
            ));
        }
        // What was recorded is written even if the recording broke off.
        let end = run(&mut recording, self.sampling.clock.duration());
        recording.stop(*end.as_ref().unwrap_or(&End::TimeIsUp));
        let mut profile = recording.capture.take_profile();
        profile.header.title = title;
        let stats = recording.capture.stats();
        profile.notes = stats.gil.iter().flat_map(|gil| gil::notes(gil, &profile)).collect();
        let written = outputs.write(&profile);
        if let Some(file) = stats_file {
            file.write(format!("{:#}\n", serde_json::to_value(&stats)?).as_bytes())?;
        }
        explain(&stats);
        for (label, value) in &profile.notes {
            say(&format!("{label}: {}\n", spelling::printable(value)));
        }
        say(&format!("Wrote {}: {}\n", written?.join(", "), summary(&stats)));
        end?;
        recording.finish()
    }
}

fn run(recording: &mut Recording, duration: Duration) -> Result<End> {
    if !std::io::stderr().is_terminal() {
        return recording.run_for(duration);
    }
    const ERASE: &str = "\x1b[K";
    let start = Instant::now();
    loop {
        let end =
            recording.run_for(duration.saturating_sub(start.elapsed()).min(PROGRESS_PERIOD))?;
        if end != End::TimeIsUp || start.elapsed() >= duration {
            say(&format!("\r{ERASE}"));
            return Ok(end);
        }
        // The cursor stays at the start, so that the command's own output overwrites the line.
        say(&format!(
            "{ERASE}{:.1} s: {}\r",
            start.elapsed().as_secs_f64(),
            summary(&recording.capture.stats())
        ));
    }
}

/// A closed standard error must not cost the profile.
fn say(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn summary(stats: &Stats) -> String {
    spelling::summary_of(stats.samples, stats.complete, stats.lost)
}

fn explain(stats: &Stats) {
    if stats.samples == 0 {
        log::warn!("no samples: the target spent almost no time in the way that --mode counts");
    }
    for reason in Stop::REASONS {
        let count = stats.incomplete.get(reason.name()).copied().unwrap_or(0);
        if count >= 10 && count as f64 >= NOTABLE_SHARE * stats.samples as f64 {
            log::warn!(
                "{} stacks are [incomplete: {}].{}",
                thousands(count),
                reason.name(),
                reason.meaning()
            );
        }
    }
    if stats.lost > 0 {
        log::warn!("the agent fell behind and samples were lost: lower --rate");
    }
    if stats.untracked_processes > 0 {
        log::warn!(
            "{} processes were not sampled, as there were too many at once",
            thousands(stats.untracked_processes)
        );
    }
}
