//! The commands that work on saved profiles, and the outputs that all commands share.

mod beside_perf;
mod compare;
mod destination;
mod diff;
mod input;
mod output;
mod output_file;
mod report;
mod verdict;

use std::process::ExitCode;

use super::launch::Caller;
pub use output::OutputArgs;
pub use output_file::OutputFile;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Convert or merge saved profiles, ours or another tool's
    #[command(after_help = "\
Examples:
  unwinder report app.pb.gz -o app.html
  unwinder report app.pb.gz --frames python -f text
  perf script | unwinder report - -o perf.svg")]
    Report(report::Args),
    /// Show what changed between two profiles
    #[command(after_help = "\
Examples:
  unwinder diff before.pb.gz after.pb.gz
  unwinder diff before.pb.gz after.pb.gz -o changes.html")]
    Diff(diff::Args),
    /// Check our stacks against perf's, on a target or on two saved profiles
    #[command(after_help = "\
Examples:
  sudo unwinder compare -- python -X perf_jit app.py
  sudo unwinder compare -p 1234 -d 10s -o both.html
  unwinder compare app.pb.gz perf.data --json")]
    Compare(compare::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Report(args) => args.run().map(|()| ExitCode::SUCCESS),
            Self::Compare(args) => Ok(args.run()),
            Self::Diff(args) => args.run().map(|()| ExitCode::SUCCESS),
        }
    }
}

/// The user and group that called sudo, to whom the outputs belong.
fn owner(as_root: bool) -> output_file::Owner {
    Caller::find(as_root).map(Caller::ids)
}
