//! Serves small reads from the last blocks that were read, of whichever file.
//!
//! A page of rules takes dozens of reads of a few bytes, nearly all from the same few blocks.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

const BLOCK: u64 = 4096;
const SLOTS: usize = 64;

#[derive(Default)]
struct Slot {
    /// The file's number and the block's.
    key: Cell<(u64, u64)>,
    bytes: RefCell<Vec<u8>>,
}

thread_local! {
    static CACHE: [Slot; SLOTS] = std::array::from_fn(|_| Slot::default());
}

/// One file's share of the cache.
#[derive(Debug)]
pub(super) struct Blocks(u64);

impl Blocks {
    pub fn new() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self(LAST.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn read(&self, file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let (block, start) = (offset / BLOCK, (offset % BLOCK) as usize);
        if start + into.len() > BLOCK as usize {
            return file.read_exact_at(into, offset);
        }
        CACHE.with(|cache| {
            let slot = &cache[(unwinder_common::mix(self.0 << 40, block) >> 32) as usize % SLOTS];
            let mut bytes = slot.bytes.borrow_mut();
            if slot.key.replace((0, 0)) != (self.0, block) {
                bytes.resize(BLOCK as usize, 0);
                let length = file.read_at(&mut bytes, block * BLOCK)?;
                bytes.truncate(length);
            }
            slot.key.set((self.0, block));
            into.copy_from_slice(
                bytes.get(start..start + into.len()).ok_or(io::ErrorKind::UnexpectedEof)?,
            );
            Ok(())
        })
    }
}
