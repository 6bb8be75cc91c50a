//! The benchmarks and soaks of continuous profiling.

mod agent;
mod overhead;
mod soak;
mod store;

use anyhow::Result;

use crate::meter::{Binary, cargo};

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
