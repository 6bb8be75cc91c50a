//! The agent's cost at its default rate, against the CPU time that it samples.

use anyhow::Result;

use super::Binary;
use super::agent::Agent;
use crate::meter::time_bpf_programs;

const RATE: f64 = 19.0;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binary: Binary,
    /// Intervals of 10 s to wait first, while the agent learns the workload's code
    #[arg(long, default_value_t = 6)]
    warm_up: u32,
    /// Intervals to measure
    #[arg(long, default_value_t = 12)]
    intervals: u32,
}

pub fn run(args: Args) -> Result<()> {
    let binary = args.binary.path()?;
    let _timing = time_bpf_programs()?;
    let mut agent = Agent::start(&binary, &[], "mixed.py")?;
    let costs = |agent: &Agent| {
        anyhow::Ok([agent.meter().cpu_seconds()?, agent.meter().bpf_total("run_time_ns:")? / 1e9])
    };
    (0..args.warm_up).try_for_each(|_| agent.next_interval().map(drop))?;
    let before = costs(&agent)?;
    let samples = (0..args.intervals).map(|_| agent.next_interval()).sum::<Result<u64>>()?;
    let after = costs(&agent)?;
    let sampled = samples as f64 / RATE;
    let [process, kernel] = [0, 1].map(|part| 100.0 * (after[part] - before[part]) / sampled);
    println!("Sampled CPU time        {sampled:.0} s in {samples} samples");
    println!("Start and warm-up       {:.2} s of CPU time", before[0] + before[1]);
    println!("The agent's process     {process:.3}%");
    println!("Its BPF programs        {kernel:.3}%");
    println!("Together                {:.3}%", process + kernel);
    println!("Peak resident memory    {:.0} MB", agent.meter().megabytes("VmHWM:")?);
    println!("Kernel memory for BPF   {:.0} MB", agent.meter().bpf_total("memlock:")? / 1e6);
    Ok(())
}
