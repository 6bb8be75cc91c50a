//! The command line: one file a command, which parses, composes the other modules and prints.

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
enum Command {}

/// Runs the `unwinder` command with this process's arguments.
#[doc(hidden)]
pub fn run_command_line() -> ExitCode {
    match Cli::parse().command {}
}
