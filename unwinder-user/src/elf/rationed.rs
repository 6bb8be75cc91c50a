//! Lets the `object` crate read a file, but only so much of it.
//!
//! Anyone can map a sparse file whose headers claim tables of terabytes.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;

use object::{ReadCache, ReadRef};

pub(super) struct Rationed<'a> {
    cache: ReadCache<&'a File>,
    bytes_left: Cell<u64>,
}

impl<'a> Rationed<'a> {
    pub fn new(file: &'a File, bytes: u64) -> Self {
        Self { cache: ReadCache::new(file), bytes_left: Cell::new(bytes) }
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.bytes_left.set(self.bytes_left.get().checked_sub(bytes).ok_or(())?);
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a Rationed<'_> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        /// What the cache reads before it gives up.
        const LONGEST: u64 = 4096;
        self.spend(LONGEST)?;
        let bytes = self.cache.read_bytes_at_until(range, delimiter)?;
        self.bytes_left.update(|left| left + LONGEST.saturating_sub(bytes.len() as u64 + 1));
        Ok(bytes)
    }
}
