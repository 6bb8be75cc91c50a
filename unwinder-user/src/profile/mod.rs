//! The profile model and its views: plain data, no I/O.

mod builder;
mod model;
mod samples;
mod stacks;

pub use builder::ProfileBuilder;
pub use model::*;
pub use samples::SampleTable;
pub use stacks::{StackId, Stacks};
