//! The command line: one file a command, which parses, composes the other modules and prints.

mod continuous;
mod failure;
mod files;
mod gil;
mod launch;
mod live;
mod py_spy;
mod record;
mod recording;
mod reference;
mod sampling;
mod signals;
mod target;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A sampling profiler for CPython: one true stack of Python, native and kernel frames.
#[derive(Parser)]
#[command(name = "unwinder", version)]
#[command(after_help = "\
Examples:
  sudo unwinder record -- python3 app.py
  sudo unwinder top -p 1234
  sudo unwinder doctor")]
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
    #[command(flatten)]
    Reference(reference::Command),
}

/// Runs the `unwinder` command with this process's arguments.
#[doc(hidden)]
pub fn run_command_line() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_resolver();
    let parsed = py_spy::parse::<Cli>(std::env::args_os().collect());
    let outcome = match parsed.unwrap_or_else(|error| error.exit()).command {
        Command::Record(args) => return args.run(),
        Command::Live(command) => command.run(),
        Command::Files(command) => command.run(),
        Command::Continuous(command) => command.run(),
        Command::Reference(command) => command.run(Cli::command()),
    };
    outcome.unwrap_or_else(|error| failure::Failure::report(&error, 1))
}

/// A static glibc would load the host's name service modules, which were built for another one.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_resolver() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings, and no other thread runs yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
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
