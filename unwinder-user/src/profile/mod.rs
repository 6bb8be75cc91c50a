//! The profile model and its views: plain data, no I/O.

mod builder;
mod comparison;
mod diff;
mod excerpts;
mod functions;
mod matching;
mod merge;
mod model;
mod pair;
mod plumbing;
mod roots;
mod samples;
mod stacks;
mod symbol;
mod view;

pub use builder::ProfileBuilder;
pub use comparison::{Comparison, Stop};
pub use diff::Diff;
pub use functions::share;
pub use model::*;
pub use pair::{Change, Pair};
pub use samples::SampleTable;
pub use stacks::{StackId, Stacks};
pub use symbol::function_name;
pub use view::{View, ViewOptions};
