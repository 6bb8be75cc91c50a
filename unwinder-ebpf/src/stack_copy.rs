//! Copies the rest of a cold sample's stack for the agent.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use unwinder_common::record::{Sample, StackPage, kind};
use unwinder_common::{Memory, PAGE_SIZE, arch};

use crate::helpers::{UserMemory, backlog, repeat};
use crate::maps::{RECORDS, settings};
use crate::task::Task;

/// Untouched pages are skipped, up to this distance.
const MOST_PAGES: u64 = 1024;
/// How far to go on a stack whose top is not known: a signal handler's, or a coroutine's.
const PAGES_OF_UNKNOWN_STACK: u64 = 32;
const LARGEST_STACK: u64 = 256 << 20;

#[inline(never)]
pub fn send_pages(sample: &Sample, stack_pointer: u64) {
    let first = stack_pointer.wrapping_sub(arch::RED_ZONE) & !(PAGE_SIZE - 1);
    let task = Task::current();
    // The C libraries put a thread's control block just above its stack.
    let height =
        (task.thread_pointer().wrapping_sub(first)).min(task.main_stack_top().wrapping_sub(first));
    let pages =
        if height < LARGEST_STACK { height / PAGE_SIZE + 1 } else { PAGES_OF_UNKNOWN_STACK };
    repeat(pages.min(MOST_PAGES) as u32, |index| {
        let address = first.wrapping_add(u64::from(index) * PAGE_SIZE);
        UserMemory.word(address).is_err() || send_page(sample, address)
    });
}

#[inline(always)]
fn send_page(sample: &Sample, address: u64) -> bool {
    if backlog() >= settings().copy_until {
        return false;
    }
    let Some(mut entry) = RECORDS.reserve::<StackPage>(0) else { return false };
    // SAFETY: the ring buffer's memory is always initialised, and `StackPage` is `Pod`.
    let page = unsafe { entry.assume_init_mut() };
    (page.kind, page.cpu, page.time, page.address) =
        (kind::STACK_PAGE, sample.cpu, sample.time, address);
    match UserMemory.read(address, &mut page.bytes) {
        Ok(()) => entry.submit(BPF_RB_NO_WAKEUP.into()),
        Err(_) => entry.discard(BPF_RB_NO_WAKEUP.into()),
    }
    true
}
