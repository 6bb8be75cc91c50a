//! `unwinder report`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{OutputArgs, input};
use crate::formats::spelling;
use crate::profile::Profile;

/// Rates closer than this are the same rate, measured twice.
const SAME_RATE: f64 = 0.02;

#[derive(clap::Args)]
pub struct Args {
    /// pprof, folded text, the text of `perf script`, or perf.data; gzipped or not. `-` is standard
    /// input. Several are merged
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let outputs = self.output.prepare("report", super::owner(false))?;
        let mut profiles = Vec::new();
        for file in &self.files {
            profiles.push(input::load(file)?.profile);
        }
        self.check_alike(&profiles)?;
        let profile =
            if profiles.len() == 1 { profiles.remove(0) } else { Profile::merge(profiles) };
        let written = outputs.write(&profile)?;
        eprintln!("Wrote {}: {}", written.join(", "), spelling::summary(&profile));
        Ok(())
    }

    /// Only a profile with a period says what it counts.
    fn check_alike(&self, profiles: &[Profile]) -> Result<()> {
        let headers = self.files.iter().zip(profiles).map(|(it, p)| (input::name(it), &p.header));
        let mut headers = headers.filter(|(_, header)| !header.period.is_zero());
        let Some((first, usual)) = headers.next() else { return Ok(()) };
        for (name, header) in headers {
            let (usual_mode, mode) = (usual.mode.name(), header.mode.name());
            ensure!(
                mode == usual_mode,
                "{first} counts {usual_mode} time and {name} counts {mode} time, which cannot be \
                 added; report them one by one"
            );
            if (header.period.div_duration_f64(usual.period) - 1.0).abs() > SAME_RATE {
                eprintln!(
                    "warning: {first} and {name} were sampled at different rates; their counts are \
                     added as they stand, so the higher rate weighs more"
                );
            }
        }
        Ok(())
    }
}
