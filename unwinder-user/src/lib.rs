//! A sampling profiler for CPython: one true stack of Python, native and kernel frames.
//!
//! A [`Recorder`] samples a running process and gives a [`Profile`], whose stacks can be read or
//! written to a file. It needs root or the capabilities that the `unwinder` command does.
//!
//! ```no_run
//! use std::{fs::File, time::Duration};
//!
//! let profile = unwinder::Recorder::new(1234).record(Duration::from_secs(10))?;
//! profile.write(unwinder::Format::Svg, File::create("flame.svg")?)?;
//! for stack in profile.stacks() {
//!     let names: Vec<_> = stack.frames().map(|frame| frame.name()).collect();
//!     println!("{} {names:?}", stack.samples());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod agent;
mod api;
mod capture;
mod cfi;
mod cli;
mod cpython;
mod elf;
mod export;
mod formats;
#[cfg(test)]
mod fuzz;
mod kernel;
mod perf;
mod process;
mod profile;
mod serve;
mod store;
mod symbols;
mod top;

pub use api::{Error, Format, Frame, FrameKind, Profile, Recorder, Stack};
pub use cli::run_command_line;
