//! The kernel program: samples the targets' stacks and keeps the set of targets.

#![no_std]
#![no_main]

mod asyncio;
mod code_copy;
mod draft;
mod helpers;
mod kernel_name;
mod maps;
mod native_host;
mod python_host;
mod sample;
mod stack_copy;
mod targets;
mod task;
mod wait_places;
mod waits;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::task_struct;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use aya_log_ebpf::debug;
use unwinder_common::arch;

use crate::sample::Occasion;
use crate::task::Task;

#[perf_event]
fn on_clock(context: PerfEventContext) -> u32 {
    tick::<false>(context)
}

/// A program of its own, as the verifier spends time even on code that a setting makes dead.
#[perf_event]
fn on_async_clock(context: PerfEventContext) -> u32 {
    tick::<true>(context)
}

#[inline(always)]
fn tick<const TASKS: bool>(context: PerfEventContext) -> u32 {
    // SAFETY: the context starts with the interrupted registers.
    let mode = unsafe { context.as_ptr().cast::<u64>().add(arch::MODE_WORD).read_volatile() };
    if let Some(thread) = targets::current_thread() {
        let (time, in_kernel) = (helpers::now(), !arch::is_user_mode(mode));
        let missed_ticks = waits::missed_ticks(time).unwrap_or(0);
        let occasion = Occasion { time, in_kernel, one_wait_in: 0, state: 0, missed_ticks };
        sample::take::<TASKS>(&context, &thread, &occasion);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) -> u32 {
    targets::forked(Task::at(argument::<1>(&context)));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn on_exec(context: RawTracePointContext) -> u32 {
    if let Some((pid, image)) = targets::executed() {
        debug!(&context, "pid {} runs a new program, image {:x}", pid, image.0);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_exit(_: RawTracePointContext) -> u32 {
    targets::exiting();
    waits::forget_current();
    0
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) -> u32 {
    switch::<false>(context)
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_async_switch(context: RawTracePointContext) -> u32 {
    switch::<true>(context)
}

#[inline(always)]
fn switch<const TASKS: bool>(context: RawTracePointContext) -> u32 {
    let is_preempted = argument::<0>(&context) as u8 != 0;
    let (current, next) = (Task::at(argument::<1>(&context)), Task::at(argument::<2>(&context)));
    waits::switch::<TASKS>(&context, current, next, is_preempted);
    0
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn on_wakeup(context: RawTracePointContext) -> u32 {
    waits::woken(Task::at(argument::<0>(&context)));
    0
}

/// Called for each task when the agent reads the iterator.
#[unsafe(link_section = "iter/task")]
#[unsafe(no_mangle)]
extern "C" fn on_visit(context: *const *mut task_struct) -> u32 {
    // SAFETY: the context's second word is the task.
    let task = unsafe { context.add(1).read_volatile() };
    if !task.is_null() {
        waits::report_if_unwalked(task);
    }
    0
}

/// Attached to nothing: the agent runs it, with an address as the argument.
#[raw_tracepoint]
fn name_address(context: RawTracePointContext) -> u32 {
    kernel_name::write(argument::<0>(&context));
    0
}

#[inline(always)]
fn argument<const INDEX: usize>(context: &RawTracePointContext) -> u64 {
    // SAFETY: the context is an array of the arguments, whose length the verifier checks.
    unsafe { context.as_ptr().cast::<u64>().add(INDEX).read_volatile() }
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses any program from which this can be reached.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
