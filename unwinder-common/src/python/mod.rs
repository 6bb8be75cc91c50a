//! The Python walk: from a thread pointer to the thread's frames and their markers.

pub mod code;
mod gil;
mod layout;
mod thread_state;
mod walk;

pub use gil::gil_state;
pub use layout::{Border, Layout, Runtime};
pub use thread_state::ThreadMemo;
pub use walk::{Entry, Host, MOST_ENTRIES, PythonWalk};

#[cfg(test)]
mod tests;
