//! The task walk: from a thread's frames to its asyncio task, and on to the tasks that await it.

mod layout;
mod links;
mod walk;

pub use layout::TaskLayout;
pub use links::{Links, Waiter};
pub use walk::{ChainHeader, Name, TaskWalk};
