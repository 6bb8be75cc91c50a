//! Runs Linux perf.

mod program;
mod script;

pub use program::Perf;
