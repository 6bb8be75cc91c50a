//! A sampling profiler for CPython: one true stack of Python, native and kernel frames.

mod cli;
mod profile;

pub use cli::run_command_line;
