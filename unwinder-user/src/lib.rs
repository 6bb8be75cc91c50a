//! A sampling profiler for CPython: one true stack of Python, native and kernel frames.

mod agent;
mod capture;
mod cfi;
mod cli;
mod cpython;
mod elf;
mod export;
mod formats;
mod kernel;
mod perf;
mod process;
mod profile;
mod serve;
mod store;
mod symbols;
mod top;

pub use cli::run_command_line;
