//! Follows a thread's chain of Python frames.

use bytemuck::{Pod, Zeroable};

use super::code::{CodeReader, UNREADABLE};
use super::thread_state::{MOST_STATES, StateSearch};
use super::{Border, Layout, Runtime, ThreadMemo};
use crate::memory::Window;
use crate::{Fault, Memory, PAGE_SIZE, Stop, arch};

/// Room for 2,048 frames even if each has a marker.
pub const MOST_ENTRIES: u32 = 4096;

/// A Python frame, or the marker that ends a run of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// The code object; for a marker, an address in the C frame that evaluates the run.
    pub address: u64,
    pub fingerprint: u32,
    /// The byte offset of the instruction being run; negative before the first.
    pub instruction: i32,
}

impl Entry {
    const MARKER: i32 = i32::MIN;
    /// An `instruction` that is in no line table.
    pub const NOWHERE: i32 = i32::MAX;

    pub fn marker(address: u64) -> Self {
        Self { address, fingerprint: 0, instruction: Self::MARKER }
    }

    pub fn is_marker(&self) -> bool {
        self.instruction == Self::MARKER
    }
}

/// What a Python walk needs from the kernel program or from the agent.
pub trait Host {
    fn push(&mut self, entry: Entry) -> Result<(), Stop>;
    /// The next frame runs this code object, which `code` has just loaded.
    fn meet_code(&mut self, code: &mut CodeReader, address: u64, fingerprint: u32);
    /// The fingerprint of a code object that was met before, if it is certainly still there.
    fn recall_code(&self, _address: u64) -> Option<u32> {
        None
    }
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct PythonWalk {
    runtime: Runtime,
    pub(super) search: StateSearch,
    states_entered: u32,
    stop: Stop,
    /// Whether the last entry was a marker, as it must be where the chain ends.
    at_border: bool,
    has_frames: bool,
    /// The state whose frames are being walked; zero if there is none.
    state: u64,
    frame: u64,
    base_frame: u64,
    cframe: u64,
    outer_cframe: u64,
    last_marker: u64,
    /// A frame that was passed. Meeting it again proves a cycle (Brent's method).
    milestone: u64,
    /// The last frame that the thread's data stack may hold. Its caller lies just below it.
    last_frame: u64,
    /// The object that `code` holds.
    last_code: u64,
    last_fingerprint: u32,
    code: CodeReader,
    structure: Window<32>,
    data_stack: Window<256>,
}

/// The fields of a frame.
struct Frame {
    previous: u64,
    code: u64,
    instruction: u64,
    bytecode_copy: u32,
    ends_run: bool,
}

impl Frame {
    #[inline(always)]
    fn at<const WORDS: usize>(window: &Window<WORDS>, start: u32, layout: &Layout) -> Self {
        let field = |offset: u32| start.wrapping_add(offset);
        Self {
            previous: window.word(field(layout.frame_previous)),
            // A tagged reference, from 3.14 on.
            code: window.word(field(layout.frame_code)) & !3,
            instruction: window.word(field(layout.frame_instruction))
                >> (layout.frame_instruction % 8 * 8),
            bytecode_copy: window.u32(field(layout.frame_bytecode_copy)),
            ends_run: u32::from(window.u8(field(layout.frame_entry))) >= layout.entry_value,
        }
    }
}

impl From<Fault> for Stop {
    fn from(_: Fault) -> Self {
        Self::PythonUnreadable
    }
}

impl PythonWalk {
    /// Names the thread to walk.
    pub fn select(&mut self, runtime: Runtime, thread_pointer: u64) {
        (self.runtime, self.search.thread_pointer) = (runtime, thread_pointer);
    }

    /// Finds the selected thread's states. `now` is in nanoseconds.
    pub fn find_states(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        memo: &mut ThreadMemo,
        now: u64,
    ) {
        self.states_entered = 0;
        let remembered = self.search.recall(memory, layout, &self.runtime, memo);
        if remembered == 0 || self.enter(memory, layout, remembered).is_err() || self.chain_ended()
        {
            (self.state, self.frame, self.at_border) = (0, 0, true);
            self.search.run(memory, layout, memo, now);
        }
    }

    /// Pushes the frames of the states found, leaf first, each run followed by its marker.
    pub fn run<M: Memory>(&mut self, memory: &M, layout: &Layout, host: &mut impl Host) -> Stop {
        self.data_stack.forget();
        self.forget_code();
        (self.has_frames, self.last_frame, self.stop) = (false, 0, Stop::TooDeep);
        self.milestone = 0;
        M::repeat(MOST_ENTRIES + 2 * MOST_STATES as u32, |turn| {
            self.advance(memory, layout, host, turn).map_err(|stop| self.stop = stop).is_ok()
        });
        self.stop
    }

    /// After a walk, the thread's bits of [`crate::record::state`] for the GIL. `futex` is what it waits on.
    pub fn gil_state(
        &self,
        memory: &impl Memory,
        layout: &Layout,
        futex: u64,
    ) -> Result<u8, Fault> {
        let gil = match layout.interpreter_gil {
            0 => self.runtime.address.wrapping_add(layout.runtime_gil.into()),
            _ if self.state == 0 => return Ok(0),
            offset => memory.field(memory.field(self.state, layout.thread_interpreter)?, offset)?,
        };
        super::gil_state(memory, layout, gil, futex, |holder| holder != 0 && holder == self.state)
    }

    /// After a whole walk, the thread's outermost frame and the state that it belongs to.
    pub(crate) fn outermost(&self) -> (u64, u64) {
        (self.last_frame, self.state)
    }

    /// For when the process has run since a code object was last read.
    pub fn forget_code(&mut self) {
        self.code.forget();
        self.last_code = 0;
    }

    /// The entry for a frame that is on no stack, such as a suspended coroutine's.
    #[inline(always)]
    pub(crate) fn entry_at(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        host: &mut impl Host,
        address: u64,
    ) -> Result<Entry, Stop> {
        self.structure.load(memory, address, layout.frame_size.into())?;
        self.entry(memory, layout, host, &Frame::at(&self.structure, 0, layout))
    }

    fn chain_ended(&self) -> bool {
        self.frame == 0 || self.frame == self.base_frame
    }

    #[inline(never)]
    fn enter(&mut self, memory: &impl Memory, layout: &Layout, state: u64) -> Result<(), Stop> {
        // The id is the last of the fields that are needed.
        self.structure.load(memory, state, u64::from(layout.thread_id) + 8)?;
        if !arch::is_thread(self.search.thread_pointer, self.structure.word(layout.thread_id)) {
            return Err(Stop::PythonChanging);
        }
        let field = |offset| if offset == 0 { 0 } else { self.structure.word(offset) };
        let cframe = field(layout.thread_cframe);
        (self.frame, self.base_frame) =
            (field(layout.thread_frame), field(layout.thread_base_frame));
        (self.state, self.last_marker, self.at_border) = (state, 0, true);
        if layout.thread_cframe != 0 {
            let frame = self.enter_cframe(memory, layout, cframe)?;
            if layout.thread_frame == 0 {
                self.frame = frame;
            }
        }
        Ok(())
    }

    /// Returns the cframe's current frame.
    #[inline(always)]
    fn enter_cframe(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        cframe: u64,
    ) -> Result<u64, Fault> {
        self.structure.load(memory, cframe, u64::from(layout.cframe_previous) + 8)?;
        // The last one lies in the thread state, and 3.10 leaves its link uninitialised.
        let is_last = cframe.wrapping_sub(self.state) < 2 * u64::from(Layout::LARGEST_STRUCTURE);
        self.cframe = cframe;
        self.outer_cframe = if is_last { 0 } else { self.structure.word(layout.cframe_previous) };
        Ok(self.structure.word(layout.cframe_frame))
    }

    fn advance(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        host: &mut impl Host,
        turn: u32,
    ) -> Result<(), Stop> {
        if self.chain_ended() {
            return self.next_state(memory, layout);
        }
        let address = self.frame;
        if address == self.milestone {
            return Err(Stop::PythonChanging);
        }
        if turn & turn.wrapping_sub(1) == 0 {
            self.milestone = address;
        }
        let frame = self.read_frame(memory, layout, address)?;
        self.frame = frame.previous;
        if layout.border == Border::EntryFrame && frame.ends_run {
            // 3.12 publishes its cframe before it links this frame, so the innermost link can be stale.
            if layout.thread_cframe != 0
                && self.last_marker == 0
                && memory.field(self.outer_cframe, layout.cframe_frame) != Ok(self.frame)
            {
                return Err(Stop::PythonChanging);
            }
            return self.push_marker(host, address);
        }
        self.last_frame = address;
        let entry = self.entry(memory, layout, host, &frame)?;
        host.push(entry)?;
        self.at_border = layout.border == Border::None;
        if layout.border == Border::CFrameEach
            || (layout.border == Border::CFrame && frame.ends_run)
        {
            // The last cframe is a part of the thread state, and belongs to no frame.
            if self.outer_cframe == 0 {
                return Err(Stop::PythonChanging);
            }
            self.push_marker(host, self.cframe)?;
            let outer_frame = self.enter_cframe(memory, layout, self.outer_cframe)?;
            if layout.border == Border::CFrame && outer_frame != self.frame {
                return Err(Stop::PythonChanging);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn entry(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        host: &mut impl Host,
        frame: &Frame,
    ) -> Result<Entry, Stop> {
        // Only the object itself tells where a thread's own copy of its bytecode is.
        let has_own_copy = layout.frame_bytecode_copy != 0 && frame.bytecode_copy != 0;
        if let Some(fingerprint) = host.recall_code(frame.code).filter(|_| !has_own_copy) {
            (self.has_frames, self.last_code, self.last_fingerprint) = (true, 0, fingerprint);
        } else if frame.code != self.last_code || frame.code == 0 {
            let loaded = self.code.load(memory, layout, &self.runtime, frame.code);
            self.last_fingerprint = loaded.map_err(|_| Stop::PythonChanging)?;
            (self.has_frames, self.last_code) = (true, frame.code);
            if self.last_fingerprint != UNREADABLE {
                host.meet_code(&mut self.code, frame.code, self.last_fingerprint);
            }
        }
        let instruction = self.instruction(memory, layout, frame).unwrap_or(Entry::NOWHERE);
        Ok(Entry { address: frame.code, fingerprint: self.last_fingerprint, instruction })
    }

    fn next_state(&mut self, memory: &impl Memory, layout: &Layout) -> Result<(), Stop> {
        let spare_cframe = layout.border == Border::CFrameEach && self.outer_cframe != 0;
        if !self.at_border || (self.has_frames && spare_cframe) {
            return Err(Stop::PythonChanging);
        }
        if self.states_entered >= self.search.count {
            return Err(Stop::Root);
        }
        let state = self.search.found[self.states_entered as usize % MOST_STATES];
        self.states_entered += 1;
        self.enter(memory, layout, state)
    }

    /// Markers that do not rise betray a half-written link, which can even close a cycle.
    #[inline(always)]
    fn push_marker(&mut self, host: &mut impl Host, address: u64) -> Result<(), Stop> {
        if address <= self.last_marker {
            return Err(Stop::PythonChanging);
        }
        (self.last_marker, self.at_border) = (address, true);
        host.push(Entry::marker(address))
    }

    #[inline(always)]
    fn read_frame(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        address: u64,
    ) -> Result<Frame, Fault> {
        const NEIGHBOURLY: u64 = 1024;
        let size = u64::from(layout.frame_size);
        let is_neighbour = self.last_frame.wrapping_sub(address) < NEIGHBOURLY;
        if is_neighbour && self.data_stack.find(address, size).is_none() {
            // One read serves this frame's callers too. A failure leaves the window empty.
            let below = (address % PAGE_SIZE).min(Window::<256>::BYTES.wrapping_sub(size)) & !7;
            let _ = self.data_stack.load(memory, address - below, below + size);
        }
        if let Some(start) = self.data_stack.find(address, size) {
            return Ok(Frame::at(&self.data_stack, start, layout));
        }
        self.structure.load(memory, address, size)?;
        Ok(Frame::at(&self.structure, 0, layout))
    }

    #[inline(always)]
    fn instruction(&self, memory: &impl Memory, layout: &Layout, frame: &Frame) -> Option<i32> {
        if layout.code_bytecode == 0 {
            return Some(
                (frame.instruction as i32).max(-1).wrapping_mul(layout.instruction_scale as i32)
                    & !1,
            );
        }
        let bytecode = if layout.frame_bytecode_copy != 0 && frame.bytecode_copy != 0 {
            let copies = self.code.fields.word(layout.code_bytecode_copies);
            memory.word(copies.wrapping_add(8 + 8 * u64::from(frame.bytecode_copy))).ok()?
        } else {
            frame.code.wrapping_add(layout.code_bytecode.into())
        };
        let offset = frame.instruction.wrapping_sub(bytecode) as i64;
        (-2..Entry::NOWHERE.into()).contains(&offset).then_some(offset as i32)
    }
}
