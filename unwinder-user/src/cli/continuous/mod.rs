//! The commands of continuous profiling.

mod query;
mod serve;
mod store;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the profile of any stretch of time that the agent has stored
    Query(query::Args),
    /// Browse the agent's store on a web page
    Serve(serve::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Query(args) => query::run(args),
            Self::Serve(args) => serve::run(args),
        }
    }
}
