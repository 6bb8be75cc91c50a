//! The keys and values of the maps through which the agent informs the kernel program.

use bytemuck::{Pod, Zeroable};

use crate::jit::Anchor;
use crate::python::Runtime;

/// One program in one process: a fork and an exec each make a new one. What the agent says of an
/// image can therefore never be taken for its successor, however late it says it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct ImageId(pub u64);

impl ImageId {
    /// The agent while it starts a command: not sampled, but its child is a target.
    pub const LAUNCHER: Self = Self(1);
    /// That child until its exec: not sampled yet.
    pub const LAUNCHING: Self = Self(2);

    pub fn new(time: u64, pid: u32) -> Self {
        Self(crate::mix(crate::mix(0, time), pid.into()) | 1 << 63)
    }

    pub fn is_sampled(self) -> bool {
        self.0 >> 63 == 1
    }
}

/// What the agent knows of an image. A forked child starts with its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Image {
    pub runtime: Runtime,
    pub jit: Anchor,
    /// Names the set of mappings; zero for none. It changes whenever one of them is replaced.
    pub space: u32,
    /// The index of the interpreter's layout.
    pub layout: u32,
    /// The index of the trampoline template that a jitdump gave; zero for none.
    pub template: u32,
    /// Changes when the agent has forgotten the code objects, so that they are sent again.
    pub code_epoch: u32,
}

pub const MOST_LAYOUTS: u32 = 256;
pub const MOST_TEMPLATES: u32 = 32;
/// The templates that need no jitdump come first.
pub const BUILT_IN_TEMPLATES: u32 = 4;

/// A prefix of addresses in an address space. Both are big-endian, as the trie compares bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct MappingKey {
    space: u32,
    address: u64,
}

impl MappingKey {
    pub const BITS: u32 = 96;

    pub fn new(space: u32, address: u64) -> Self {
        Self { space: space.to_be(), address: address.to_be() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Mapping {
    /// The addresses for which it may be cached: none for generated code, which can merge.
    pub start: u64,
    pub length: u64,
    /// An address in the process, minus the same address in the file.
    pub bias: u64,
    /// Whose rules apply: one number for each file, and for each mapping of generated code.
    pub source: u32,
    /// One for generated code.
    pub generated: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RulePartKey {
    /// The page's address in the file.
    pub page: u64,
    pub source: u32,
    pub part: u32,
}

/// The values of [`Settings::scope`].
pub mod scope {
    /// The processes that the agent lists, and their children.
    pub const LISTED: u32 = 0;
    pub const CGROUP: u32 = 1;
    pub const HOST: u32 = 2;
}

/// In nanoseconds.
pub const WAIT_WINDOW: u64 = 1 << 27;
/// The longest name of a kernel function, with its module and the final zero.
pub const KERNEL_NAME_SIZE: usize = 256;

/// Fixed when the program is loaded.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub cgroup: u64,
    /// The agent is woken when the ring buffer holds this many bytes.
    pub wake_at: u64,
    /// Stacks are not copied when it holds this many, which keeps room for samples.
    pub copy_until: u64,
    /// Of the clocks, in nanoseconds.
    pub period: u64,
    pub scope: u32,
    pub follow_children: u32,
    /// The inode of the agent's pid namespace; zero for the host's.
    pub pid_namespace: u32,
    /// How many of one thread's waits in one place are walked in [`WAIT_WINDOW`]; zero if waits
    /// are not recorded.
    pub walks_per_window: u32,
    pub reads_gil: u32,
    /// [`crate::arch::address_bits`].
    pub address_bits: u32,
    pub offsets: KernelOffsets,
}

/// Offsets in the running kernel's structures, in bytes unless the name says otherwise.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelOffsets {
    pub task_flags: u32,
    pub task_mm: u32,
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_name: u32,
    pub task_tid: u32,
    pub task_pid: u32,
    pub task_leader: u32,
    pub task_numbers: u32,
    pub task_signal: u32,
    pub task_thread_register: u32,
    /// Zero if the kernel has none.
    pub task_robust_list: u32,
    pub task_in_execve_bit: u32,
    pub signal_live_threads: u32,
    pub mm_stack_start: u32,
    pub numbers_level: u32,
    pub numbers_array: u32,
    pub namespace_inode: u32,
}

/// One for each CPU.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    pub taken: u64,
    /// Samples for which the ring buffer had no room.
    pub lost: u64,
    /// Processes for which the table of targets had no room.
    pub untracked: u64,
}
