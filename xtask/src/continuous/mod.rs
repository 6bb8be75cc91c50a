//! The benchmarks and soaks of continuous profiling.

#[derive(clap::Subcommand)]
pub enum Verb {}

impl Verb {
    pub fn run(self) -> anyhow::Result<()> {
        match self {}
    }
}
