//! The command line: one file a command, which parses, composes the other modules and prints.

mod continuous;
mod failure;
mod files;
mod gil;
mod launch;
mod live;
mod record;
mod recording;
mod sampling;
mod signals;
mod target;

use std::io::Write;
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
    Record(record::Args),
    #[command(flatten)]
    Live(live::Command),
    #[command(flatten)]
    Files(files::Command),
    #[command(flatten)]
    Continuous(continuous::Command),
}

/// Runs the `unwinder` command with this process's arguments.
#[doc(hidden)]
pub fn run_command_line() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Record(args) => return args.run(),
        Command::Live(command) => command.run(),
        Command::Files(command) => command.run(),
        Command::Continuous(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| failure::Failure::report(&error, 1))
}

/// `UNWINDER_LOG=debug` adds the kernel program's own messages.
fn print_warnings() {
    let filter = env_logger::Env::new().filter_or("UNWINDER_LOG", "unwinder=warn");
    let mut logger = env_logger::Builder::from_env(filter);
    logger.format(|out, record| {
        let level = if record.level() == log::Level::Warn { "warning" } else { record.target() };
        writeln!(out, "{level}: {}", record.args())
    });
    // It fails only if there is a logger already.
    let _ = logger.try_init();
}
