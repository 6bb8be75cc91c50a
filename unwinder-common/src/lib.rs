//! The records and stack walkers that unwinder's kernel program and agent share.
//!
//! This crate is a part of `unwinder` and has no stable interface of its own. Its code also runs
//! in the kernel, so it never panics, never allocates, and loops only through [`Repeat`].

#![cfg_attr(not(test), no_std)]

pub mod arch;
pub mod asyncio;
mod beat;
pub mod jit;
mod memory;
pub mod native;
pub mod python;
pub mod record;
pub mod rule;
mod stop;
pub mod tables;
#[cfg(test)]
mod testing;
pub mod trampoline;

pub use beat::Beat;
pub use memory::{Fault, Memory, PAGE_SIZE, Repeat};
pub use stop::Stop;

/// Folds `value` into `hash`.
pub const fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// Hides a value from the optimiser, which would else drop a check that the verifier needs to see.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: a reference to a local is valid and aligned.
    unsafe { core::ptr::read_volatile(&value) }
}
