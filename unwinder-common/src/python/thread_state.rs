//! Finds a thread's states in the interpreters' lists, which needs no local symbol and holds
//! while the GIL is released.

use bytemuck::{Pod, Zeroable};

use super::{Layout, PythonWalk, Runtime};
use crate::{Fault, Memory, arch};

/// A thread has a state in each interpreter that it has entered.
pub(super) const MOST_STATES: usize = 4;
const MOST_TURNS: u32 = 32_768;
/// After a fruitless search, only the newest states are looked at for this many nanoseconds.
const MISS_LIFETIME: u64 = 20_000_000;
const NEWEST_STATES: u32 = 16;

/// What the last search found for a thread. It is only a hint, and is checked on each use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadMemo {
    state: u64,
    /// The only interpreter at the time. A new one takes its place at the head of the list.
    sole_interpreter: u64,
    missed_at: u64,
}

impl ThreadMemo {
    pub fn new(state: u64, sole_interpreter: u64) -> Self {
        Self { state, sole_interpreter, missed_at: 0 }
    }

    /// After a search. While this stays the same, so does the code object at each address.
    /// Zero promises nothing.
    pub fn code_generation(&self, memory: &impl Memory, layout: &Layout, walk: &PythonWalk) -> u32 {
        let interpreter = walk.search.first_interpreter;
        if layout.interpreter_code_generation == 0 || interpreter != self.sole_interpreter {
            return 0;
        }
        memory.field(interpreter, layout.interpreter_code_generation).unwrap_or(0) as u32
    }
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct StateSearch {
    pub found: [u64; MOST_STATES],
    pub count: u32,
    interpreters_seen: u32,
    first_interpreter: u64,
    next_interpreter: u64,
    next_state: u64,
    pub thread_pointer: u64,
}

impl StateSearch {
    /// The state in `memo`, unless another interpreter may hold a second one.
    pub fn recall(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        runtime: &Runtime,
        memo: &ThreadMemo,
    ) -> u64 {
        self.count = 0;
        self.first_interpreter =
            memory.field(runtime.address, layout.runtime_interpreters).unwrap_or(0);
        if self.first_interpreter == memo.sole_interpreter { memo.state } else { 0 }
    }

    /// Searches the lists. It follows a call of [`Self::recall`].
    pub fn run<M: Memory>(&mut self, memory: &M, layout: &Layout, memo: &mut ThreadMemo, now: u64) {
        let missed_lately = memo.missed_at != 0 && now.wrapping_sub(memo.missed_at) < MISS_LIFETIME;
        (self.count, self.interpreters_seen) = (0, 0);
        (self.next_interpreter, self.next_state) = (self.first_interpreter, 0);
        let turns = if missed_lately { NEWEST_STATES } else { MOST_TURNS };
        M::repeat(turns, |_| self.advance(memory, layout) == Ok(true));
        let alone = self.interpreters_seen == 1 && self.next_interpreter == 0;
        memo.sole_interpreter = if alone { self.first_interpreter } else { 0 };
        memo.state = if self.count == 1 { self.found[0] } else { 0 };
        if self.count != 0 {
            memo.missed_at = 0;
        } else if !missed_lately {
            memo.missed_at = now;
        }
    }

    fn advance(&mut self, memory: &impl Memory, layout: &Layout) -> Result<bool, Fault> {
        if self.next_state == 0 {
            let interpreter = self.next_interpreter;
            if interpreter == 0 {
                return Ok(false);
            }
            self.interpreters_seen += 1;
            self.next_state = memory.field(interpreter, layout.interpreter_threads)?;
            self.next_interpreter = memory.field(interpreter, layout.interpreter_next)?;
            return Ok(true);
        }
        let state = self.next_state;
        self.next_state = memory.field(state, layout.thread_next)?;
        if arch::is_thread(self.thread_pointer, memory.field(state, layout.thread_id)?)
            && is_running_python(memory, layout, state)?
        {
            self.found[self.count as usize % MOST_STATES] = state;
            self.count += 1;
            // A thread runs at most one state of each interpreter.
            self.next_state = 0;
        }
        Ok((self.count as usize) < MOST_STATES)
    }
}

/// A state that was made for another thread, or has ended, can bear this thread's id.
fn is_running_python(memory: &impl Memory, layout: &Layout, state: u64) -> Result<bool, Fault> {
    let frame = match layout.thread_frame {
        0 => memory.field(memory.field(state, layout.thread_cframe)?, layout.cframe_frame)?,
        offset => memory.field(state, offset)?,
    };
    let is_base =
        layout.thread_base_frame != 0 && frame == memory.field(state, layout.thread_base_frame)?;
    Ok(frame != 0 && !is_base)
}
