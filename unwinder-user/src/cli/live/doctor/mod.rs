//! `unwinder doctor`

mod host;
mod process;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::host::Host;
use crate::capture::snapshot::Survey;
use crate::capture::{self, Capture, Options, Stats, Target};
use crate::cli::failure::Failure;
use crate::cli::target::TargetArgs;
use crate::formats::spelling::printable;
use crate::process::Pid;

const TRIAL_SAMPLES: u64 = 20;
const LONGEST_TRIAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Also explain this process
    #[arg(short, long, value_parser = super::pid_parser())]
    pid: Option<Pid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Ok,
    /// Recording works, but something will be missing.
    Warn,
    /// Recording does not work.
    Fail,
}

#[derive(Debug)]
struct Finding {
    level: Level,
    topic: &'static str,
    fact: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(topic: &'static str, fact: impl Into<String>) -> Self {
        Self { level: Level::Ok, topic, fact: fact.into(), fix: None }
    }

    fn warn(topic: &'static str, fact: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Warn, topic, fact: fact.into(), fix: Some(fix.into()) }
    }

    fn fail(topic: &'static str, fact: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Fail, ..Self::warn(topic, fact, fix) }
    }

    /// With the words that `record` would use.
    fn refused(topic: &'static str, error: capture::Error) -> Self {
        let text = Failure::from(error).to_string();
        let (cause, remedy) = text.split_once("\n  ").unwrap_or((&text, ""));
        Self::fail(topic, cause, remedy)
    }

    fn text(&self) -> String {
        let level = match self.level {
            Level::Ok => "ok",
            Level::Warn => "warn",
            Level::Fail => "FAIL",
        };
        let fix = self.fix.iter().map(|fix| format!("{:24}fix: {}\n", "", printable(fix)));
        format!("  {level:6}{:16}{}\n{}", self.topic, printable(&self.fact), String::from_iter(fix))
    }
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let survey = match self.pid.map(|pid| (pid, Survey::take(pid))) {
            Some((_, Err(error @ capture::Error::NoProcess(_)))) => Err(Failure::from(error))?,
            survey => survey,
        };
        let host = Host::read();
        let mut findings = host.findings();
        findings.push(match trial(host.highest_rate) {
            Ok(stats) => judge(&stats),
            Err(error) => Finding::refused("trial", error),
        });
        let mut sections = vec![("This host".to_owned(), findings)];
        sections.extend(survey.map(|(pid, survey)| match survey {
            Ok(it) => {
                (format!("Process {}: {}", it.pid, it.command.join(" ")), process::findings(&it))
            }
            Err(error) => (format!("Process {pid}"), vec![Finding::refused("access", error)]),
        }));
        let mut text = String::new();
        for (title, findings) in &sections {
            text += &format!("{}\n", printable(title));
            text.extend(findings.iter().map(Finding::text).chain(["\n".into()]));
        }
        let has = |level| sections.iter().flat_map(|(_, all)| all).any(|it| it.level == level);
        text += match (has(Level::Fail), has(Level::Warn)) {
            (true, _) => "Recording will not work until each FAIL is fixed.\n",
            (_, true) => "Recording works. Each warning says what will be missing.\n",
            _ => "Recording works.\n",
        };
        super::print(&text)?;
        Ok(u8::from(has(Level::Fail)).into())
    }
}

/// Settings only suggest an answer: seccomp, a security module or the verifier can still refuse.
/// So this process records itself.
fn trial(highest_rate: Option<u32>) -> Result<Stats, capture::Error> {
    let options = TargetArgs::default().options(Target::Pids(vec![std::process::id()]));
    let rate = options.rate.min(highest_rate.unwrap_or(u32::MAX)).max(1);
    let mut capture = Capture::start(&Options { rate, follow_children: false, ..options })?;
    let start = Instant::now();
    while capture.stats().samples < TRIAL_SAMPLES && start.elapsed() < LONGEST_TRIAL {
        capture.poll(Duration::ZERO, &[])?;
    }
    Ok(capture.stats())
}

fn judge(stats: &Stats) -> Finding {
    let (samples, complete) = (stats.samples, stats.complete);
    let fact = format!("recorded itself: {samples} samples, {complete} complete");
    if 2 * complete > samples {
        return Finding::ok("trial", fact);
    }
    let reasons = Vec::from_iter(stats.incomplete.keys().copied()).join(", ");
    let fact = if reasons.is_empty() { fact } else { format!("{fact} ({reasons})") };
    Finding::fail("trial", fact, "if nothing above explains it, please report it with this output")
}
