//! Reads a running process, and then tells whether all that was read held at one instant.
//!
//! It did if a second reading, begun after the first has ended, finds every byte as it was.

use std::cell::RefCell;
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unwinder_common::{Fault, Memory, Repeat};

use crate::process::ProcessMemory;

/// One system call serves the fields of an object. A block never spans two pages.
const BLOCK: usize = 512;

#[derive(Default)]
struct Reading {
    blocks: IndexMap<u64, [u8; BLOCK], FxBuildHasher>,
    /// The index of a block, and the bytes of it that were asked for.
    used: Vec<(usize, Range<usize>)>,
    /// What the last second reading found. Neighbouring tasks share their types and awaiters.
    recent: FxHashMap<u64, [u8; BLOCK]>,
}

pub struct Steady<'a> {
    process: &'a ProcessMemory,
    reading: RefCell<Reading>,
}

impl<'a> Steady<'a> {
    pub fn new(process: &'a ProcessMemory) -> Self {
        Self { process, reading: RefCell::default() }
    }

    /// What `read` returns, unless any of what it read has changed meanwhile.
    pub fn attempt<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        self.reading.borrow_mut().blocks.clear();
        self.reading.borrow_mut().used.clear();
        let value = read();
        let Reading { blocks, used, recent } = &mut *self.reading.borrow_mut();
        recent.clear();
        let starts: Vec<_> = blocks.keys().copied().collect();
        let again = self.process.blocks::<BLOCK>(&starts).ok()?;
        let holds = |(block, bytes): &(usize, Range<usize>)| {
            blocks[*block][bytes.clone()] == again[*block][bytes.clone()]
        };
        let is_steady = used.iter().all(holds);
        recent.extend(starts.into_iter().zip(again).filter(|_| is_steady));
        is_steady.then_some(value)
    }
}

impl Repeat for Steady<'_> {}

impl Memory for Steady<'_> {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Result<(), Fault> {
        let Reading { blocks, used, recent } = &mut *self.reading.borrow_mut();
        while !into.is_empty() {
            let offset = address as usize % BLOCK;
            let piece = into.split_off_mut(..into.len().min(BLOCK - offset)).ok_or(Fault)?;
            let start = address - offset as u64;
            let block = match blocks.get_index_of(&start) {
                Some(known) => known,
                None => {
                    let mut bytes = [0; BLOCK];
                    match recent.get(&start) {
                        Some(recent) => bytes = *recent,
                        None => self.process.read(start, &mut bytes)?,
                    }
                    blocks.insert_full(start, bytes).0
                }
            };
            let bytes = offset..offset + piece.len();
            piece.copy_from_slice(&blocks[block][bytes.clone()]);
            used.push((block, bytes));
            address = address.wrapping_add(piece.len() as u64);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    #[test]
    fn only_a_change_to_what_was_read_spoils_a_reading() {
        let (words, process) = ([7, 8].map(AtomicU64::new), ProcessMemory::new(std::process::id()));
        let steady = Steady::new(&process);
        let read_first_and_change = |index: usize| {
            steady.attempt(|| {
                let first = steady.word(words[0].as_ptr() as u64);
                words[index].fetch_add(1, Ordering::SeqCst);
                first
            })
        };
        assert_eq!(read_first_and_change(1), Some(Ok(7)));
        assert_eq!(read_first_and_change(0), None);
    }
}
