//! The commands that show what is happening now.

mod doctor;
mod dump;
mod top;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch the hottest functions, lines and threads in the terminal
    #[command(after_help = "\
Examples:
  sudo unwinder top -p 1234
  sudo unwinder top --frames python -- python3 app.py
  sudo unwinder top -p 1234 -d 10s -o seen.html | tail -n 25")]
    Top(top::Args),
    /// Print the stack of every thread of a process, as it is now
    #[command(after_help = "\
Examples:
  sudo unwinder dump -p 1234
  sudo unwinder dump -p 1234 --frames python
  sudo unwinder dump -p 1234 --json")]
    Dump(dump::Args),
    /// Check that recording works here, and explain what a process's profile will hold
    #[command(after_help = "\
Examples:
  sudo unwinder doctor
  sudo unwinder doctor -p 1234")]
    Doctor(doctor::Args),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Top(args) => Ok(args.run()),
            Self::Dump(args) => args.run(),
            Self::Doctor(args) => args.run(),
        }
    }
}

fn pid_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i32::MAX.into())
}

/// Says whether anyone still reads. A closed pipe is no error.
pub(super) fn print(text: &str) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write to standard output"),
    }
}
