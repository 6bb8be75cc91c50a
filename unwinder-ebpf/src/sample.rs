//! Takes one sample of the current task.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use unwinder_common::arch::{self, KernelRegisters};
use unwinder_common::native::{NativeWalk, Registers};
use unwinder_common::python::PythonWalk;
use unwinder_common::record::{self, MOST_FRAMES, MOST_KERNEL_FRAMES, Sample};
use unwinder_common::{Stop, mix, opaque};

use crate::draft::Draft;
use crate::helpers::{UserMemory, cpu, read_kernel_into, send};
use crate::maps::{IMAGES, LAYOUTS, THREAD_SLOTS, THREADS, counters, settings, value};
use crate::python_host::PythonHost;
use crate::targets::Thread;
use crate::task::{self, Task};
use crate::{asyncio, stack_copy};

/// By CPU, as a value of a per-CPU map cannot be this large.
#[map]
static WORKSPACES: Array<Workspace> = Array::with_max_entries(1, 0);

/// All of a sample's state. In a map, the verifier does not track it from turn to turn.
#[repr(C)]
struct Workspace {
    saved_registers: KernelRegisters,
    native: NativeWalk,
    python: PythonWalk,
    draft: Draft,
}

/// Why a sample is taken.
pub struct Occasion {
    pub time: u64,
    pub in_kernel: bool,
    pub one_wait_in: u16,
    pub state: u8,
    pub missed_ticks: u8,
}

/// Says whether the ring buffer had room.
#[inline(always)]
pub fn take<const TASKS: bool>(
    context: &impl EbpfContext,
    thread: &Thread,
    occasion: &Occasion,
) -> bool {
    let (cpu, in_kernel) = (cpu(), occasion.in_kernel);
    let Some(space) = WORKSPACES.get_ptr_mut(cpu) else { return false };
    // SAFETY: each CPU has its own, and this runs with interrupts off.
    let space = unsafe { &mut *space };
    let header = &mut space.draft.record.header;
    (header.kind, header.cpu, header.time) = (record::kind::SAMPLE, cpu, occasion.time);
    (header.image, header.pid, header.tid) = (thread.image, thread.pid, thread.tid);
    (header.one_wait_in, header.state) = (occasion.one_wait_in, occasion.state);
    header.missed_ticks = occasion.missed_ticks;
    task::current_name(&mut header.thread_name);
    (header.python_stop, header.native_stop) = (Stop::Root as u8, Stop::Root as u8);
    (header.python_entries, header.native_frames, header.space) = (0, 0, 0);
    space.draft.frame_count = 0;
    if !in_kernel || Task::current().has_user_stack() {
        walk_user_stack::<TASKS>(space);
    }
    if space.draft.record.header.native_stop == Stop::Cold as u8 {
        stack_copy::send_pages(&space.draft.record.header, space.native.registers.stack_pointer());
    }
    let delivered = finish(context, space, in_kernel);
    if let Some(counters) = counters() {
        counters.taken += 1;
        counters.lost += u64::from(!delivered);
    }
    delivered
}

#[inline(always)]
fn walk_user_stack<const TASKS: bool>(space: &mut Workspace) {
    task::current_user_registers(&mut space.saved_registers);
    arch::load_registers(&mut space.native.registers, &space.saved_registers);
    // A worker that the kernel runs for a process, such as io_uring's, has never been in user mode.
    if space.native.registers.pc() == 0 {
        return;
    }
    if arch::is_32_bit(&space.saved_registers) {
        space.draft.record.header.native_stop = Stop::ThirtyTwoBit as u8;
        return;
    }
    match value(IMAGES.get_ptr(space.draft.record.header.image)) {
        Some(image) => space.draft.image = *image,
        None => (space.draft.image.space, space.draft.image.runtime.address) = (0, 0),
    }
    space.draft.record.header.space = space.draft.image.space;
    space.draft.record.header.python_stop =
        walk_python::<TASKS>(space).unwrap_or(Stop::PythonNotReady) as u8;
    space.draft.record.header.python_entries = space.draft.frame_count as u16;
    walk_native(space);
}

#[inline(always)]
fn walk_python<const TASKS: bool>(space: &mut Workspace) -> Option<Stop> {
    if space.draft.image.runtime.address == 0 {
        return None;
    }
    let layout = LAYOUTS.get(space.draft.image.layout)?;
    let header = &space.draft.record.header;
    let thread_pointer = Task::current().thread_pointer();
    let slot = (mix(header.image.0, thread_pointer) >> 32) as u32 % THREAD_SLOTS;
    // SAFETY: another CPU may tear a memo, but it is only a hint.
    let memo = unsafe { &mut *THREADS.get_ptr_mut(slot)? };
    space.python.select(space.draft.image.runtime, thread_pointer);
    space.python.find_states(&UserMemory, layout, memo, header.time);
    let generation = memo.code_generation(&UserMemory, layout, &space.python);
    let version = u64::from(space.draft.image.code_epoch) << 32 | u64::from(generation);
    space.draft.code_stamp = if generation == 0 { 0 } else { mix(header.image.0, version) };
    let stop =
        space.python.run(&UserMemory, layout, &mut PythonHost { draft: &mut space.draft, layout });
    if settings().reads_gil != 0 {
        let futex = arch::futex_address(&space.saved_registers).unwrap_or(0);
        space.draft.record.header.state |=
            space.python.gil_state(&UserMemory, layout, futex).unwrap_or(0);
    }
    if TASKS && stop == Stop::Root {
        asyncio::send_tasks(&mut space.draft, &mut space.python, layout);
    }
    Some(stop)
}

#[inline(always)]
fn walk_native(space: &mut Workspace) {
    space.draft.marker_cursor = 0;
    let stop = space.native.run(&UserMemory, &mut space.draft, MOST_FRAMES + 1);
    let header = &mut space.draft.record.header;
    header.native_stop = stop as u8;
    header.native_frames = (space.draft.frame_count as u16).wrapping_sub(header.python_entries);
}

/// Appends the kernel frames and a cold sample's registers, and sends the record.
#[inline(always)]
fn finish(context: &impl EbpfContext, space: &mut Workspace, in_kernel: bool) -> bool {
    const KERNEL_BYTES: u64 = MOST_KERNEL_FRAMES as u64 * 8;
    let cold = space.draft.record.header.native_stop == Stop::Cold as u8;
    let frames = opaque(space.draft.frame_count.into()).min(MOST_FRAMES.into());
    let mut length = size_of::<Sample>() + frames as usize * 16;
    let start = (&raw mut space.draft.record).cast::<u8>();
    let mut kernel_bytes = 0;
    if in_kernel {
        // SAFETY: the record's tail has room for these bytes after the last frame.
        let written = unsafe {
            bpf::bpf_get_stack(context.as_ptr(), start.add(length).cast(), KERNEL_BYTES as u32, 0)
        };
        kernel_bytes = opaque(written.max(0) as u64).min(KERNEL_BYTES);
    }
    length += kernel_bytes as usize;
    if cold {
        // SAFETY: the tail also has room for the registers, and the kernel writes whole words.
        let registers = unsafe { &mut *start.add(length).cast::<Registers>() };
        read_kernel_into(&raw const space.native.registers as u64, registers);
        length += size_of::<Registers>();
    }
    // SAFETY: `start` points at the header.
    unsafe { (*start.cast::<Sample>()).kernel_frames = (kernel_bytes / 8) as u16 };
    // SAFETY: `length` bytes of the record have been written.
    send(unsafe { core::slice::from_raw_parts(start, length) }, cold)
}
