//! The profile model and its views: plain data, no I/O.

mod builder;
mod functions;
mod merge;
mod model;
mod plumbing;
mod samples;
mod stacks;
mod view;

pub use builder::ProfileBuilder;
pub use functions::{FunctionTime, share};
pub use model::*;
pub use samples::SampleTable;
pub use stacks::{StackId, Stacks};
pub use view::{View, ViewOptions};
