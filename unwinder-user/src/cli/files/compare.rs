//! `unwinder compare`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::input;
use super::verdict::{Form, Verdict, VerdictArgs};
use crate::formats::comparison::{Cost, Report};
use crate::profile::{Comparison, Profile};

#[derive(clap::Args)]
pub struct Args {
    /// Ours, saved as .pb.gz or with `--frames all`
    profile: PathBuf,
    /// perf.data, the text of `perf script`, or folded text
    perf_file: PathBuf,
    #[command(flatten)]
    verdict: VerdictArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let verdict = self.verdict.prepare(super::sudo_caller())?;
        write(&of_files(&self.profile, &self.perf_file)?, verdict)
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
