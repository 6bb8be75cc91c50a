//! The benchmarks and soaks of continuous profiling.

mod agent;
mod overhead;
mod soak;
mod store;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use unwinder_testkit::{checkout, command};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Measure the agent's CPU time and memory on a busy mixed workload
    BenchAgent(overhead::Args),
    /// Time queries on a generated week of 50 services
    BenchStore(store::Args),
    /// Watch the agent's memory and open files while processes come and go
    SoakAgent(soak::Args),
}

impl Verb {
    pub fn run(self) -> Result<()> {
        match self {
            Self::BenchAgent(args) => overhead::run(args),
            Self::BenchStore(args) => store::run(args),
            Self::SoakAgent(args) => soak::run(args),
        }
    }
}

#[derive(clap::Args)]
struct Binary {
    /// The unwinder to measure [default: a new release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Binary {
    fn path(self) -> Result<PathBuf> {
        if let Some(given) = self.binary {
            return Ok(given);
        }
        command::run(cargo().args(["build", "--release", "--package", "unwinder"]))?;
        let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
        Ok(checkout("").join(target).join("release/unwinder"))
    }
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout(""));
    cargo
}
