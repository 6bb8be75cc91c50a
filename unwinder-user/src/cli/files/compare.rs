//! `unwinder compare`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::beside_perf::BesidePerfArgs;
use super::input;
use super::verdict::{Form, Verdict, VerdictArgs};
use crate::cli::failure::Failure;
use crate::formats::comparison::{Cost, Report};
use crate::profile::{Comparison, Profile};

#[derive(clap::Args)]
#[command(override_usage = "unwinder compare [OPTIONS] -- COMMAND...
       unwinder compare [OPTIONS] (-p PID | --cgroup PATH | --all)
       unwinder compare [OPTIONS] PROFILE PERF_FILE")]
#[command(group(clap::ArgGroup::new("target").required(true)))]
pub struct Args {
    /// In place of a target: our profile, saved as .pb.gz or with `--frames all`, and perf.data, the
    /// text of `perf script` or folded text
    #[arg(num_args = 2, value_names = ["PROFILE", "PERF_FILE"], group = "target")]
    #[arg(action = clap::ArgAction::Set, conflicts_with_all = ["rate", "duration", "call_graph"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    verdict: VerdictArgs,
    #[command(flatten)]
    live: BesidePerfArgs,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let failed = if self.live.target.command.is_empty() { 1 } else { 125 };
        crate::cli::print_warnings();
        self.compare().unwrap_or_else(|error| Failure::report(&error, failed))
    }

    fn compare(self) -> Result<ExitCode> {
        let verdict = self.verdict.prepare(super::owner(self.live.target.as_root))?;
        if let [ours, perf] = &self.files[..] {
            return write(&of_files(ours, perf)?, verdict).map(|()| ExitCode::SUCCESS);
        }
        let both = self.live.record(verdict.prints_json())?;
        let comparison = compare(both.ours, both.perf)?;
        write(
            &Report { comparison, costs: both.costs, call_graph: Some(both.call_graph) },
            verdict,
        )?;
        both.status
    }
}

fn of_files(ours: &Path, perf: &Path) -> Result<Report> {
    let size = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let costs = [ours, perf].map(|path| Cost { bytes: size(path), cpu_seconds: None });
    let (ours, perf) = (input::load(ours)?.profile, input::load(perf)?);
    let perf = match perf.is_folded && perf.profile.shows_native_roots() {
        true => perf.profile.with_short_stacks_marked(),
        false => perf.profile,
    };
    Ok(Report { comparison: compare(ours, perf)?, costs, call_graph: None })
}

fn compare(mut ours: Profile, mut perf: Profile) -> Result<Comparison> {
    for (profile, tool) in [(&mut ours, "unwinder"), (&mut perf, "perf")] {
        ensure!(
            profile.sample_count() > 0,
            "{tool} has no samples to compare; did the target use the CPU?"
        );
        profile.header.title = tool.into();
    }
    Ok(Comparison::new(ours, perf))
}

fn write(report: &Report, verdict: Verdict) -> Result<()> {
    verdict.write(|form, out| match form {
        Form::Table => report.table(out),
        Form::Json => writeln!(out, "{:#}", report.json()),
        Form::Html => report.html(out),
        Form::Svg => report.svg(out),
    })
}
