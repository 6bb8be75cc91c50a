//! Where an interpreter keeps things. A version is a row of offsets, not a code path.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

/// What marks the start of a run of Python frames on the C stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(u32)]
pub enum Border {
    /// Nothing: each frame has an eval call of its own (3.8 and 3.9).
    None = 0,
    /// A `CFrame` for each frame (3.10).
    CFrameEach,
    /// A `_PyCFrame` for each run, whose oldest frame has `is_entry` (3.11).
    CFrame,
    /// A frame that the C stack owns, at the end of each run (3.12 on).
    EntryFrame,
}

/// Offsets in bytes, named after the structure and then the field. Where zero is no possible
/// offset, it means that the version lacks the field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub border: Border,
    pub runtime_interpreters: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    /// A count that changes before a code object's address can be that of another.
    pub interpreter_code_generation: u32,
    /// The GIL itself, before each interpreter could have its own.
    pub runtime_gil: u32,
    /// A pointer to it, from then on.
    pub interpreter_gil: u32,
    pub gil_holder: u32,
    pub gil_locked: u32,
    pub gil_size: u32,
    pub thread_interpreter: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    pub thread_frame: u32,
    pub thread_cframe: u32,
    pub thread_base_frame: u32,
    pub cframe_frame: u32,
    pub cframe_previous: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    /// A pointer into the bytecode, or an index where `code_bytecode` is zero.
    pub frame_instruction: u32,
    /// The bytes for each unit of that index.
    pub instruction_scale: u32,
    /// The byte that is at least `entry_value` in the frame that ends a run.
    pub frame_entry: u32,
    pub entry_value: u32,
    pub frame_bytecode_copy: u32,
    /// How much of a frame holds all of the above.
    pub frame_size: u32,
    pub object_type: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_line_table: u32,
    pub code_first_line: u32,
    pub code_version: u32,
    pub code_bytecode: u32,
    /// The array of each thread's own copy of the bytecode, in a free-threaded build.
    pub code_bytecode_copies: u32,
    /// How much of a code object holds all of its fields above.
    pub code_size: u32,
    pub bytes_length: u32,
    pub bytes_data: u32,
    pub string_length: u32,
    pub string_state: u32,
    /// Where the bit fields `kind:3, compact:1, ascii:1` start in that state.
    pub string_kind_bit: u32,
    pub string_ascii_data: u32,
    pub string_compact_data: u32,
}

impl Layout {
    /// The walk copies no more than this of a frame, a thread state and a code object.
    pub const LARGEST_STRUCTURE: u32 = 256;

    /// Whether a frame with this byte at `frame_entry` only marks the end of a run.
    pub fn is_marker(&self, entry: u8) -> bool {
        self.border == Border::EntryFrame && u32::from(entry) >= self.entry_value
    }
}

/// The addresses of one process's interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Runtime {
    /// `_PyRuntime`; zero if the process has no interpreter that can be read.
    pub address: u64,
    /// `PyCode_Type`; zero if the build does not export it.
    pub code_type: u64,
}
