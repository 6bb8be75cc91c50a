//! Times whole `unwinder query` commands on generated weeks.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use unwinder_testkit::command;

use super::{Binary, cargo};

const RUNS: usize = 5;
/// A query's time follows the number of distinct stacks, so there is a week with few and with many.
const STACKS_A_SERVICE: [&str; 2] = ["400", "4000"];
const HOUR: [&str; 4] = ["--since", "2026-01-02T03:12:00Z", "--until", "2026-01-02T04:12:00Z"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binary: Binary,
    /// Keep the weeks in this folder, and use them again if they are there
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let binary = args.binary.path()?;
    let scratch = tempfile::tempdir()?;
    let folder = std::path::absolute(args.keep.as_deref().unwrap_or(scratch.path()))?;
    for stacks in STACKS_A_SERVICE {
        let store = folder.join(format!("week-{stacks}"));
        let database = store.join("history.db");
        if !database.exists() {
            let mut generate = cargo();
            generate.args(["test", "-p", "unwinder", "--lib", "--", "--ignored", "write_a_week"]);
            command::run(
                generate.env("UNWINDER_WEEK", &store).env("UNWINDER_WEEK_STACKS", stacks),
            )?;
        }
        let megabytes = database.metadata()?.len() as f64 / 1e6;
        println!("\n{stacks} stacks a service: {megabytes:.0} MB, {:.0} MB a day", megabytes / 7.0);
        println!("{:40} {:>8} {:>8}", format!("Median of {RUNS}, in seconds"), "hour", "week");
        for flags in [
            "-f html",
            "-f pprof",
            "-f text",
            "-f html --where service=service0",
            "-f html --max-stacks 20000",
        ] {
            let time = |range: &[&str]| {
                let mut query = Command::new(&binary);
                query.arg("query").arg("--store").arg(&store).args(flags.split(' ')).args(range);
                median_seconds(query, &scratch.path().join("out"))
            };
            println!("{flags:40} {:8.2} {:8.2}", time(&HOUR)?, time(&[])?);
        }
    }
    Ok(())
}

fn median_seconds(mut query: Command, output: &Path) -> Result<f64> {
    query.arg("-o").arg(output);
    let time = |_| {
        let start = Instant::now();
        command::output(&mut query).map(|_| start.elapsed().as_secs_f64())
    };
    let mut seconds = (0..RUNS).map(time).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[RUNS / 2])
}
