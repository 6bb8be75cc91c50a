//! How the walkers read a target, and the buffers that keep the number of reads small.

use bytemuck::Zeroable;

/// The smallest page of any supported CPU. A read within one either succeeds or fails whole.
pub const PAGE_SIZE: u64 = 4096;

/// The memory is unmapped, paged out or was not copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// A bounded loop. The kernel's is `bpf_loop`, whose body the verifier checks only once.
pub trait Repeat {
    /// Calls `turn` until it returns false, at most `limit` times.
    fn repeat(limit: u32, mut turn: impl FnMut(u32) -> bool) {
        for index in 0..limit {
            if !turn(index) {
                break;
            }
        }
    }
}

/// A target's memory. Nothing in it can be trusted.
pub trait Memory: Repeat {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault>;

    fn word(&self, address: u64) -> Result<u64, Fault> {
        let mut word = 0_u64;
        self.read(address, bytemuck::bytes_of_mut(&mut word))?;
        Ok(word)
    }

    /// The word at `offset` in the structure at `base`.
    fn field(&self, base: u64, offset: u32) -> Result<u64, Fault> {
        self.word(base.wrapping_add(offset.into()))
    }

    /// How many bits an address has. Only a program on the target's CPU can ask it.
    fn address_bits(&self) -> u32 {
        crate::arch::address_bits()
    }
}

/// A copy of up to `WORDS` words of the target. `WORDS` is a power of two.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Window<const WORDS: usize> {
    start: u64,
    length: u64,
    words: [u64; WORDS],
}

impl<const WORDS: usize> Window<WORDS> {
    pub const BYTES: u64 = WORDS as u64 * 8;

    pub fn forget(&mut self) {
        self.length = 0;
    }

    pub fn load(&mut self, memory: &impl Memory, start: u64, length: u64) -> Result<(), Fault> {
        self.length = 0;
        let bytes = bytemuck::must_cast_slice_mut::<u64, u8>(&mut self.words);
        memory.read(start, bytes.get_mut(..length as usize).ok_or(Fault)?)?;
        self.start = start;
        self.length = length;
        Ok(())
    }

    /// Where the `length` bytes at `address` lie in this copy, if they all do, word-aligned.
    pub fn find(&self, address: u64, length: u64) -> Option<u32> {
        let offset = address.wrapping_sub(self.start);
        let held = offset < self.length && length <= self.length - offset;
        (held && offset.is_multiple_of(8)).then_some(offset as u32)
    }

    /// The aligned word at `offset`. An offset outside the copy wraps around.
    pub fn word(&self, offset: u32) -> u64 {
        self.words[(offset as usize / 8) % WORDS]
    }

    pub fn u32(&self, offset: u32) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }

    pub fn u8(&self, offset: u32) -> u8 {
        self.u32(offset) as u8
    }
}
