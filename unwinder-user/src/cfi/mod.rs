//! Turns `.eh_frame`, `.debug_frame`, jitdump tables and bare machine code into compact rules.

mod compact;
mod derive;
mod file_rules;
mod index;
mod machine;
mod page;

use std::ops::Range;

use unwinder_common::rule::Rule;

pub use compact::rows_of_generated_code;
pub use derive::{Start, derive, frame_size, stub_slot};
pub use file_rules::FileRules;
pub use page::Page;

/// The rule for a range of addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub range: Range<u64>,
    pub rule: Rule,
    /// Where the function starts, if that is known.
    pub function: Option<u64>,
}
