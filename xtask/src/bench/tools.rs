//! How each profiler is run, and how its samples are counted.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use unwinder_testkit::command::on_path;
use unwinder_testkit::{packages, pythons};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Tool {
    Unwinder,
    /// With --mode wall
    UnwinderWall,
    PySpyNative,
    PySpy,
    Austin,
    /// With -X perf
    PerfFp,
    /// With -X perf_jit, through record, inject and script
    PerfDwarf,
    /// CPython 3.15's `profiling.sampling`, on 3.15
    Tachyon,
}

pub struct Counts {
    pub samples: f64,
    /// Where the tool tells.
    pub complete: Option<f64>,
    pub lost: Option<f64>,
}

impl Tool {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).expect("none is skipped").get_name().to_owned()
    }

    /// The interpreter that the target needs, and its options.
    pub fn needs(self, usual: &str) -> (&str, &'static [&'static str]) {
        match self {
            Self::PerfFp => ("3.13", &["-X", "perf"]),
            Self::PerfDwarf => ("3.13", &["-X", "perf_jit"]),
            Self::Tachyon => ("3.15", &[]),
            _ => (usual, &[]),
        }
    }

    /// What it prints when it has begun to sample.
    pub fn ready_line(self) -> Option<&'static str> {
        match self {
            Self::Unwinder | Self::UnwinderWall => Some("Recording"),
            Self::PySpyNative | Self::PySpy => Some("Sampling process"),
            _ => None,
        }
    }

    /// It writes `out` in its working folder, and ends on SIGINT.
    pub fn command(self, unwinder: &Path, pid: u32, rate: u32) -> Result<Command> {
        let from_pypi = |program: &str| -> Result<_> {
            Ok(pythons::get("3.13")?
                .with_packages("peers", &["py-spy"])?
                .executable
                .with_file_name(program))
        };
        let (program, arguments) = match self {
            Self::Unwinder | Self::UnwinderWall => {
                (unwinder.into(), format!("record -r {rate} -f folded -o out --stats stats"))
            }
            Self::PySpyNative => {
                (from_pypi("py-spy")?, format!("record --native -r {rate} -f raw -o out"))
            }
            Self::PySpy => (from_pypi("py-spy")?, format!("record -r {rate} -f raw -o out")),
            // The build of Austin 4 on PyPI needs a newer C library than Debian 12 has.
            Self::Austin => (
                packages::conda("tools/austin", &["austin=3.7"])?.join("bin/austin"),
                format!("--sleepless -i {} -o out", 1_000_000 / rate),
            ),
            Self::PerfFp => (
                on_path("perf")?,
                format!("record -N -e cpu-clock -F {rate} --call-graph fp -o data"),
            ),
            Self::PerfDwarf => (
                on_path("perf")?,
                format!("record -N -e cpu-clock -F {rate} -k 1 --call-graph dwarf,65528 -o data"),
            ),
            Self::Tachyon => (
                pythons::get("3.15")?.executable,
                format!("-m profiling.sampling attach --mode cpu -r {rate} --collapsed -o out"),
            ),
        };
        let mut command = Command::new(program);
        command
            .args(arguments.split(' '))
            .args((self != Self::Tachyon).then_some("-p"))
            .arg(pid.to_string());
        command.args((self == Self::UnwinderWall).then_some("--mode=wall"));
        Ok(command)
    }

    /// What it takes to get named stacks into `out` after the recording.
    pub fn later_steps(self) -> &'static [&'static str] {
        match self {
            Self::PerfFp => &["exec perf script -i data -F tid,ip,sym > out"],
            Self::PerfDwarf => &[
                "exec perf --buildid-dir ids inject --jit -i data -o injected",
                "exec perf --buildid-dir ids script --max-stack 4096 -i injected -F tid,ip,sym > out",
            ],
            _ => &[],
        }
    }

    pub fn counts(self, folder: &Path) -> Result<Counts> {
        let out = || {
            Ok::<_, anyhow::Error>(
                String::from_utf8_lossy(&fs::read(folder.join("out"))?).into_owned(),
            )
        };
        let samples = match self {
            Self::Unwinder | Self::UnwinderWall => {
                let stats: serde_json::Value =
                    serde_json::from_slice(&fs::read(folder.join("stats"))?)?;
                return Ok(Counts {
                    samples: stats["samples"].as_f64().context("no count")?,
                    complete: stats["complete"].as_f64(),
                    lost: stats["lost"].as_f64(),
                });
            }
            Self::PerfFp | Self::PerfDwarf => {
                out()?.split("\n\n").filter(|sample| !sample.trim().is_empty()).count() as f64
            }
            Self::Austin => out()?.lines().filter(|line| line.starts_with('P')).count() as f64,
            _ => {
                out()?.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
            }
        };
        Ok(Counts { samples, complete: None, lost: None })
    }
}
