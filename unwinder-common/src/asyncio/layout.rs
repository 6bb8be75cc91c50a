//! Where one process's asyncio keeps things.

use bytemuck::{Pod, Zeroable};

/// Addresses, and then offsets in bytes, which are zero where the version has no such field.
///
/// A type is known by its address, as its name lies in a page that a forked child may not have
/// touched, which the kernel program then cannot read.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TaskLayout {
    /// The dictionary of each loop's running task, until 3.14 moves that into the thread's state.
    pub running_tasks: u64,
    pub coroutine_type: u64,
    pub generator_type: u64,
    pub async_generator_type: u64,
    pub function_type: u64,
    pub method_type: u64,
    pub builtin_type: u64,
    pub partial_type: u64,
    pub thread_task: u32,
    pub future_loop: u32,
    pub future_callback: u32,
    pub future_callbacks: u32,
    pub future_awaited_by: u32,
    pub future_awaited_by_is_set: u32,
    pub future_is_task: u32,
    pub future_state: u32,
    pub task_awaits: u32,
    pub task_coroutine: u32,
    pub task_name: u32,
    pub generator_frame: u32,
    pub generator_state: u32,
    pub state_running: u32,
    pub state_delegating: u32,
    /// A pointer past the top of a frame's values.
    pub frame_stack: u32,
    /// Before that, their count and where they start.
    pub frame_value_count: u32,
    pub frame_values: u32,
    /// From a suspended frame's instruction to the argument of the next, where that is needed.
    pub resume_argument: u32,
    pub function_name: u32,
    pub function_closure: u32,
    pub builtin_self: u32,
    pub tuple_items: u32,
    pub list_items: u32,
    pub set_mask: u32,
    pub set_table: u32,
    pub dict_keys: u32,
    pub dict_values: u32,
    pub keys_count: u32,
    pub keys_index_bits: u32,
    pub keys_indices: u32,
    pub values_items: u32,
    pub type_flags: u32,
    pub type_size: u32,
    /// These two lie before the object.
    pub managed_dict: i32,
    pub managed_values: i32,
    pub long_size: u32,
    pub long_size_shift: u32,
    pub long_digits: u32,
    pub padding: u32,
}
