//! What CPython looks like from outside: builds, layouts, objects and line tables.

mod build;
mod code;
mod layouts;
mod lines;
mod objects;

pub use build::{Build, Contents, Version};
pub use code::{Code, text};
pub use layouts::Offsets;
pub use objects::Objects;
#[cfg(test)]
pub use {layouts::of as layout_of, lines::Lines};
