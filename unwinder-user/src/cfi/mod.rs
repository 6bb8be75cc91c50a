//! Turns `.eh_frame`, `.debug_frame`, jitdump tables and bare machine code into compact rules.

mod compact;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod cpu;
mod file_rules;
mod index;
mod page;
#[cfg(test)]
mod tests;

use std::ops::Range;

use unwinder_common::rule::Rule;

pub use compact::rows_of_generated_code;
pub use cpu::{derive, follows_clone, frame_size, stub_slot, stub_start};
pub use file_rules::FileRules;
pub use page::Page;

/// What is known about the first byte of some code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// The code is one whole function.
    Function,
    /// The code is functions and padding, as far as its instructions bear that out.
    Unknown,
}

/// The rule for a range of addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub range: Range<u64>,
    pub rule: Rule,
    /// Where the function starts, if that is known.
    pub function: Option<u64>,
}
