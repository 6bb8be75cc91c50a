//! Literal memory for unit tests.

use std::collections::HashMap;

use crate::{Fault, Memory, PAGE_SIZE, Repeat};

/// Pages that exist once something is written to them.
#[derive(Default)]
pub struct Image(HashMap<u64, Vec<u8>>);

impl Image {
    pub fn bytes(&mut self, address: u64, bytes: &[u8]) {
        for (at, byte) in (address..).zip(bytes) {
            let page = self.0.entry(at / PAGE_SIZE).or_insert_with(|| vec![0; PAGE_SIZE as usize]);
            page[(at % PAGE_SIZE) as usize] = *byte;
        }
    }

    pub fn words(&mut self, address: u64, words: &[u64]) {
        self.bytes(address, bytemuck::cast_slice(words));
    }
}

impl Repeat for Image {}

impl Memory for Image {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        for (offset, byte) in into.iter_mut().enumerate() {
            let at = address.wrapping_add(offset as u64);
            *byte = self.0.get(&(at / PAGE_SIZE)).ok_or(Fault)?[(at % PAGE_SIZE) as usize];
        }
        Ok(())
    }
}

/// Every word is a function of the seed and its address: small, wild, or a pointer into itself.
pub struct Noise(pub u64);

impl Noise {
    pub const BASE: u64 = 0x7000_0000;
}

impl Repeat for Noise {}

impl Memory for Noise {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        if crate::mix(self.0, address / PAGE_SIZE).is_multiple_of(16) {
            return Err(Fault);
        }
        for (index, chunk) in into.chunks_mut(8).enumerate() {
            let hash = crate::mix(crate::mix(self.0, address.wrapping_add(index as u64 * 8)), 1);
            let word = match hash % 16 {
                0 => hash >> 60,
                1 => crate::mix(hash, 2),
                2 => u64::MAX - (hash >> 58),
                3..=6 => Self::BASE,
                _ => Self::BASE + (hash >> 51) * 8,
            };
            chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
        }
        Ok(())
    }
}
