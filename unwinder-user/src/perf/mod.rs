//! Runs Linux perf.

mod leftovers;
mod program;
mod record;
mod script;

pub use program::Perf;
pub use record::{Scope, cpu_time};
