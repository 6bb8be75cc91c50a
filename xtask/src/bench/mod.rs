//! Measures unwinder beside its peers, interleaved and repeated in one run.

mod report;
pub mod slowdown;
mod target;
mod tools;
mod trial;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use self::target::Workload;
use self::tools::Tool;
use self::trial::Trial;
use crate::meter::{Binary, time_bpf_programs};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, value_delimiter = ',', default_value = "frames-30")]
    workloads: Vec<Workload>,
    #[arg(long, value_delimiter = ',', default_value = "997")]
    rates: Vec<u32>,
    /// [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    tools: Vec<Tool>,
    /// For the tools that need no particular version
    #[arg(long, default_value = "3.13", value_name = "VERSION")]
    python: String,
    #[arg(long, default_value_t = 3)]
    rounds: u32,
    /// The length of each recording
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u64).range(3..))]
    seconds: u64,
    /// Draw the steady cost of a sample, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    binary: Binary,
}

pub fn main(args: Args) -> Result<()> {
    let unwinder = args.binary.path()?;
    let _timing = time_bpf_programs()?;
    let tools =
        if args.tools.is_empty() { clap::ValueEnum::value_variants() } else { &args.tools[..] };
    let mut results: report::Results = BTreeMap::new();
    for _ in 0..args.rounds {
        for (&workload, &rate) in args
            .workloads
            .iter()
            .flat_map(|workload| args.rates.iter().map(move |rate| (workload, rate)))
        {
            for &tool in tools {
                let trial = Trial { workload, rate, tool };
                match trial.run(&unwinder, &args.python, Duration::from_secs(args.seconds)) {
                    Ok(figures) => results.entry(trial).or_default().push(figures),
                    Err(error) => {
                        eprintln!("{} on {} failed: {error:#}", tool.name(), workload.name())
                    }
                }
            }
        }
    }
    print!("{}", report::table(&results));
    if let Some(path) = args.plot {
        std::fs::write(path, report::plot(&results))?;
    }
    anyhow::ensure!(!results.is_empty(), "nothing was measured");
    Ok(())
}
