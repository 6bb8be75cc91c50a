//! The kernel program: samples the targets' stacks and keeps the set of targets.

#![no_std]
#![no_main]

mod code_copy;
mod draft;
mod helpers;
mod maps;
mod native_host;
mod python_host;
mod sample;
mod stack_copy;
mod targets;
mod task;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use unwinder_common::arch;

use crate::task::Task;

#[perf_event]
fn on_clock(context: PerfEventContext) -> u32 {
    // SAFETY: the context starts with the interrupted registers.
    let mode = unsafe { context.as_ptr().cast::<u64>().add(arch::MODE_WORD).read_volatile() };
    sample::take(&context, !arch::is_user_mode(mode));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) -> u32 {
    // SAFETY: the tracepoint's second argument is the new task.
    let child = unsafe { context.as_ptr().cast::<u64>().add(1).read_volatile() };
    targets::forked(Task::at(child));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn on_exec(_: RawTracePointContext) -> u32 {
    targets::executed();
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_exit(_: RawTracePointContext) -> u32 {
    targets::exiting();
    0
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses any program from which this can be reached.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
