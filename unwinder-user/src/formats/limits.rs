//! The bounds on what is read. docs/limits.md lists them.

use super::error::Fault;
use super::spelling::thousands;

#[derive(Clone, Copy)]
pub struct Limit {
    pub most: u64,
    what: &'static str,
}

pub const LINE_BYTES: Limit = Limit { most: 16 << 20, what: "bytes in a line" };
pub const PPROF_BYTES: Limit = Limit { most: 256 << 20, what: "bytes of unpacked pprof" };
pub const PPROF_ENTRY_BYTES: Limit = Limit { most: 4 << 20, what: "bytes in one entry" };
pub const DEPTH: Limit = Limit { most: 65_536, what: "frames in a stack" };
pub const TABLE: Limit = Limit { most: 2_000_000, what: "distinct frames, strings or threads" };
pub const TREE: Limit = Limit { most: 10_000_000, what: "nodes in the call tree" };
pub const WALK: Limit = Limit { most: 500_000_000, what: "frames in all distinct stacks" };
pub const TIMELINE: Limit = Limit { most: 10_000_000, what: "entries in the timeline" };
/// Counts stay exact in JavaScript's numbers.
pub const SAMPLES: Limit = Limit { most: 1 << 53, what: "samples" };
/// A longer name is cut, and ends in `…`.
pub const NAME_BYTES: usize = 16 << 10;
/// Past this size, gzip may unpack to no more than [`GZIP_RATIO`] times what it has read.
pub const GZIP_FREE_BYTES: u64 = 128 << 20;
pub const GZIP_RATIO: u64 = 200;

impl Limit {
    pub fn check(self, amount: impl TryInto<u64>) -> Result<(), Fault> {
        match amount.try_into() {
            Ok(amount) if amount <= self.most => Ok(()),
            _ => Err(Fault::TooLarge(format!("{} {}", thousands(self.most), self.what))),
        }
    }
}
