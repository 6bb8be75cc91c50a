//! asyncio's tasks: where a process keeps them, and what a recording and a snapshot read of them.

mod chain;
mod listing;
mod module;
mod names;
mod steady;
mod suspended;
mod watch;

pub use chain::{Chain, Step};
pub use module::Asyncio;
pub use suspended::TaskReader;
pub use watch::{TaskWatch, Waiting};
