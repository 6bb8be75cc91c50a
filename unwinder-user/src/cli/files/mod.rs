//! The commands that work on saved profiles, and the outputs that all commands share.

mod destination;
mod output;
mod output_file;

use std::process::ExitCode;

pub use output::{OutputArgs, Outputs};
pub use output_file::OutputFile;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
