//! What CPython looks like from outside: builds, layouts, code objects and line tables.

mod build;
mod code;
mod layouts;
mod lines;

pub use build::{Build, Contents, Version};
pub use code::Code;
#[cfg(test)]
pub use {layouts::of as layout_of, lines::Lines};
