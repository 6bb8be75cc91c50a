//! The command line: one file a command, which parses, composes the other modules and prints.

mod continuous;
mod files;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A sampling profiler for CPython: one true stack of Python, native and kernel frames.
#[derive(Parser)]
#[command(name = "unwinder", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Files(files::Command),
    #[command(flatten)]
    Continuous(continuous::Command),
}

/// Runs the `unwinder` command with this process's arguments.
#[doc(hidden)]
pub fn run_command_line() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Files(command) => command.run(),
        Command::Continuous(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
