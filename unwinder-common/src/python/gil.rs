//! How a thread stands to a GIL.

use super::Layout;
use crate::record::state;
use crate::{Fault, Memory};

/// The thread's bits of [`state`] for the GIL at `gil`. `futex` is what the thread waits on, and
/// `is_own` tells its states.
#[inline(always)]
pub fn gil_state(
    memory: &impl Memory,
    layout: &Layout,
    gil: u64,
    futex: u64,
    is_own: impl Fn(u64) -> bool,
) -> Result<u8, Fault> {
    // Its condition variables are a part of it, so no symbol is needed to know the wait.
    if futex.wrapping_sub(gil) < layout.gil_size.into() {
        return Ok(state::AWAITS_GIL);
    }
    let is_held = is_own(memory.field(gil, layout.gil_holder)?)
        && memory.field(gil, layout.gil_locked)? as i32 > 0;
    Ok(if is_held { state::HOLDS_GIL } else { 0 })
}
