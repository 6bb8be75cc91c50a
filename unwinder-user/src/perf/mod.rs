//! Runs Linux perf.

mod leftovers;
mod program;
mod record;
mod script;

pub use program::Perf;
pub use record::{Recording, Scope, cpu_time};
