//! The commands of continuous profiling.

mod agent;
mod query;
mod serve;
mod store;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sample the host (or a target) all the time, keep the history, and send it to other back ends
    Agent(Box<agent::Args>),
    /// Write the profile of any stretch of time that the agent has stored
    #[command(after_help = "\
Examples:
  sudo unwinder query --since 2h -o recent.html
  sudo unwinder query --since 03:10 --until 03:15 --where service=api -f text")]
    Query(query::Args),
    /// Browse the agent's store on a web page
    #[command(after_help = "\
Examples:
  sudo unwinder serve
  unwinder serve --store ./copied-store --listen 8080")]
    Serve(serve::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Agent(args) => Ok(agent::run(*args)),
            Self::Query(args) => query::run(args),
            Self::Serve(args) => serve::run(args),
        }
    }
}
