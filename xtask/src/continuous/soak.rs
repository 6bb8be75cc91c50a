//! Checks that process churn leaves the agent's memory and open files flat.

use anyhow::{Result, ensure};

use super::Binary;
use super::agent::Agent;

const GROWTH_MEGABYTES: f64 = 3.0;
const GROWTH_FILES: f64 = 8.0;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binary: Binary,
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(3..))]
    minutes: u32,
}

pub fn run(args: Args) -> Result<()> {
    // A high rate, short intervals and short retention pack hours of work into the soak.
    let flags = ["--rate", "199", "--interval", "1s", "--retain", "4m", "--listen", "0"];
    let mut agent = Agent::start(&args.binary.path()?, &flags, "churn.py")?;
    let mut readings = Vec::new();
    println!("minute  samples  resident MB  open files");
    for minute in 1..=args.minutes {
        let samples = (0..60).map(|_| agent.next_interval()).sum::<Result<u64>>()?;
        let (megabytes, files) = (agent.meter().megabytes("VmRSS:")?, agent.meter().open_files()?);
        println!("{minute:6}  {samples:7}  {megabytes:11.1}  {files:10}");
        ensure!(samples > 0, "the agent has stopped seeing samples");
        readings.push([megabytes, files as f64]);
    }
    // The first third is for caches to fill.
    let third = readings.len() / 3;
    let mean = |from: usize, what: usize| {
        readings[from..from + third].iter().map(|it| it[what]).sum::<f64>() / third as f64
    };
    let [memory, files] = [0, 1].map(|what| mean(2 * third, what) - mean(third, what));
    println!("From the middle third to the last: {memory:+.1} MB, {files:+.1} open files");
    ensure!(memory <= GROWTH_MEGABYTES && files <= GROWTH_FILES, "the agent is still growing");
    Ok(())
}
