//! The step out of CPython's JIT code, which has no unwind rules.

use bytemuck::{Pod, Zeroable};

/// JIT code and its shim never use more stack than this. The bound keeps other generated code,
/// further down the same stack, from being taken for theirs.
pub const LARGEST_FRAME: u64 = 384;

/// What the agent has learned about the eval loop's call into JIT code. The eval loop's frame has
/// one shape in each build, so distances from its Python marker are constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Anchor {
    /// The instruction after that call; zero until it is known. A step must find this very value.
    pub return_address: u64,
    /// How far below the marker the call puts it; zero where the JIT keeps the frame pointer.
    pub slot_below_marker: u32,
    /// How far from the marker the calling frame's frame pointer is; zero if it has none.
    pub frame_pointer_from_marker: i32,
}
