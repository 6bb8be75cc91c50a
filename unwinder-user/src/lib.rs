//! A sampling profiler for CPython: one true stack of Python, native and kernel frames.

mod agent;
mod cli;
mod export;
mod formats;
mod perf;
mod profile;
mod serve;
mod store;

pub use cli::run_command_line;
