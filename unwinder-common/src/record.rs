//! What the kernel program writes to the ring buffer. Times are `CLOCK_MONOTONIC` nanoseconds.

use bytemuck::{Pod, Zeroable};

use crate::PAGE_SIZE;
use crate::arch::KernelRegisters;
use crate::python::code::Span;
use crate::tables::ImageId;

/// The first word of each record.
pub mod kind {
    pub const SAMPLE: u32 = 1;
    pub const STACK_PAGE: u32 = 2;
    pub const CODE: u32 = 3;
    pub const FORK: u32 = 4;
    pub const EXEC: u32 = 5;
    pub const EXIT: u32 = 6;
    pub const WAIT_END: u32 = 7;
    pub const SLEEPER: u32 = 8;
    pub const SKIPPING: u32 = 9;
    pub const TASKS: u32 = 10;
}

/// The bits of [`Sample::state`].
pub mod state {
    /// The thread is waiting only for a CPU.
    pub const RUNNABLE: u8 = 1;
    pub const HOLDS_GIL: u8 = 2;
    pub const AWAITS_GIL: u8 = 4;
}

/// Python entries and native frames together.
pub const MOST_FRAMES: u32 = 8192;
pub const MOST_KERNEL_FRAMES: u32 = 127;

/// Followed by the Python entries, the native frames and the kernel frames, each leaf first, and
/// then by the registers if the native walk ended cold.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub kind: u32,
    pub cpu: u32,
    pub time: u64,
    pub image: ImageId,
    /// In the agent's pid namespace.
    pub pid: u32,
    pub tid: u32,
    pub thread_name: [u8; 16],
    /// The address space in which the kernel looked for mappings.
    pub space: u32,
    pub python_entries: u16,
    pub native_frames: u16,
    pub kernel_frames: u16,
    /// The codes of a [`crate::Stop`].
    pub python_stop: u8,
    pub native_stop: u8,
    /// Zero for a tick of the clock. Otherwise the thread begins to wait, and one in this many
    /// such waits is walked.
    pub one_wait_in: u16,
    pub state: u8,
    /// Where waits are recorded: how many dropped ticks this one also stands for.
    pub missed_ticks: u8,
}

/// A page of the stack of the cold sample that comes next from this CPU.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StackPage {
    pub kind: u32,
    pub cpu: u32,
    /// That of the sample.
    pub time: u64,
    pub address: u64,
    pub bytes: [u8; PAGE_SIZE as usize],
}

/// The most bytes that the kernel copies of a code object's name and file name, and of its table.
pub const LONGEST_NAME: u32 = 2048;
pub const LONGEST_LINE_TABLE: u32 = 12_288;

/// A code object seen for the first time. Followed by the copied bytes of each part.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Code {
    pub kind: u32,
    pub pid: u32,
    pub time: u64,
    pub image: ImageId,
    pub address: u64,
    pub identity: u64,
    pub fingerprint: u32,
    pub first_line: u32,
    pub parts: [Span; 3],
    pub copied: [u32; 3],
    /// The user as whom the code ran.
    pub user: u32,
}

/// A target was forked, replaced its program, or lost its last thread.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Lifecycle {
    pub kind: u32,
    pub pid: u32,
    pub time: u64,
    pub image: ImageId,
}

/// A thread gets a CPU again.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WaitEnd {
    pub kind: u32,
    pub tid: u32,
    pub time: u64,
    /// When the wait began, which is the time of its sample if it has one.
    pub since: u64,
    /// From when on the thread waited only for a CPU.
    pub runnable_since: u64,
    /// The time in this thread's waits that were not walked, since its last record: blocked, and
    /// runnable.
    pub unwalked: [u64; 2],
}

/// A thread waits so often that not all of its waits are walked.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Skipping {
    pub kind: u32,
    pub tid: u32,
    pub time: u64,
}

/// A waiting thread whose stack the kernel has not walked. The agent can, as it does not change.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sleeper {
    /// Its time is when the wait began.
    pub header: Sample,
    pub thread_pointer: u64,
    pub registers: KernelRegisters,
    pub kernel: [u64; 32],
}

const _: () = assert!(size_of::<WaitEnd>() == 48);
const _: () = assert!(size_of::<Skipping>() == 16);
const _: () = assert!(size_of::<Sleeper>() == 328 + size_of::<KernelRegisters>());
const _: () = assert!(size_of::<Sample>() == 64);
const _: () = assert!(size_of::<StackPage>() == 4120);
const _: () = assert!(size_of::<Code>() == 112);
const _: () = assert!(size_of::<Lifecycle>() == 24);
