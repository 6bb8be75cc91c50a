//! Time off the CPU. A stack is walked when its thread leaves the CPU, and charged when it returns.
//!
//! A thread that waits very often in one place has only some of those waits walked, chosen at
//! random. The time in the others is still summed exactly.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP, task_struct};
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray};
use unwinder_common::Beat;
use unwinder_common::record::{Skipping, Sleeper, WaitEnd, kind, state};
use unwinder_common::tables::WAIT_WINDOW;

use crate::helpers::{now, read_kernel, read_kernel_into, send};
use crate::maps::{RECORDS, TARGETS, settings, value};
use crate::sample::{self, Occasion};
use crate::targets;
use crate::task::Task;
use crate::wait_places::Places;

/// A wait that has lasted this many nanoseconds is worth the agent's walk, or a record of its own.
const LONG_WAIT: u64 = 20_000_000;

/// By the address of the task.
#[map]
static WAITERS: HashMap<u64, Waiter> = HashMap::with_max_entries(1, 0);
#[map]
static BEATS: PerCpuArray<Beat> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Waiter {
    /// `since` is zero while the thread runs, which it has done from `time` on. `runnable_since`
    /// is zero while it is blocked.
    record: WaitEnd,
    has_stack: u32,
    /// The last window in which a wait was not walked.
    skipped_in: u32,
    places: Places,
}

#[inline(always)]
fn waiter(task: Task) -> Option<&'static mut Waiter> {
    // SAFETY: the scheduler's lock orders a task's switches and wake-ups, and the value is plain numbers.
    WAITERS.get_ptr_mut(task.address()).map(|waiter| unsafe { &mut *waiter })
}

/// Not for a kernel thread, which mostly waits for work, nor for one that will not run again.
#[inline(always)]
fn new_waiter(task: Task) -> Option<&'static mut Waiter> {
    // SAFETY: the fields are plain numbers.
    static NEW: Waiter = unsafe { core::mem::zeroed() };
    (task.will_run_user_code() && WAITERS.insert(task.address(), &NEW, BPF_NOEXIST.into()).is_ok())
        .then(|| waiter(task))?
}

/// The current task leaves the CPU, and `next` gets it.
#[inline(always)]
pub fn switch<const TASKS: bool>(
    context: &impl EbpfContext,
    current: Task,
    next: Task,
    is_preempted: bool,
) {
    // Most switches on a host are not the targets', and should not cost a look at the clock.
    let mut time = 0;
    if let Some(waiter) = waiter(next).filter(|waiter| waiter.record.since != 0) {
        time = now();
        waiter.end(time);
    }
    if let Some(waiter) = waiter(current).or_else(|| adopt(current)) {
        let is_runnable = is_preempted || current.is_runnable();
        waiter.begin::<TASKS>(context, if time == 0 { now() } else { time }, is_runnable);
    }
}

#[inline(always)]
fn adopt(current: Task) -> Option<&'static mut Waiter> {
    targets::current_thread().and_then(|_| new_waiter(current))
}

impl Waiter {
    #[inline(always)]
    fn begin<const TASKS: bool>(
        &mut self,
        context: &impl EbpfContext,
        time: u64,
        is_runnable: bool,
    ) {
        (self.record.since, self.has_stack) = (time, 0);
        self.record.runnable_since = if is_runnable { time } else { 0 };
        let one_wait_in = self.places.count(time, is_runnable);
        // SAFETY: the helper has no preconditions.
        if one_wait_in > 1 && unsafe { bpf::bpf_get_prandom_u32() } % one_wait_in != 0 {
            return self.announce_skipping(time);
        }
        // Its process may have left the cgroup.
        let Some(thread) = targets::current_thread() else { return forget_current() };
        self.record.tid = thread.tid;
        let state = if is_runnable { state::RUNNABLE } else { 0 };
        let one_wait_in = one_wait_in as u16;
        let occasion = Occasion { time, in_kernel: true, one_wait_in, state, missed_ticks: 0 };
        self.has_stack = u32::from(sample::take::<TASKS>(context, &thread, &occasion));
    }

    /// Once in each window, so that the agent looks for long waits only while one may be unwalked.
    #[inline(always)]
    fn announce_skipping(&mut self, time: u64) {
        let window = (time / WAIT_WINDOW) as u32;
        let windows_since = window.wrapping_sub(self.skipped_in);
        if windows_since != 0 {
            self.skipped_in = window;
            let record = Skipping { kind: kind::SKIPPING, tid: self.record.tid, time };
            send(bytemuck::bytes_of(&record), windows_since > 1);
        }
    }

    #[inline(always)]
    fn end(&mut self, time: u64) {
        let record = &mut self.record;
        let woken =
            if record.runnable_since == 0 { time } else { record.runnable_since.max(record.since) };
        (record.kind, record.time, record.runnable_since) = (kind::WAIT_END, time, woken);
        if self.has_stack == 0 {
            record.unwalked[0] += woken - record.since;
            record.unwalked[1] += time.saturating_sub(woken);
        }
        let is_due = self.has_stack != 0 || record.unwalked[0] + record.unwalked[1] > LONG_WAIT;
        if is_due && send(bytemuck::bytes_of(record), false) {
            record.unwalked = [0; 2];
        }
        record.since = 0;
    }
}

/// For a tick in a target. A dropped tick is no CPU time, but the thread's elapsed time has it.
#[inline(always)]
pub fn missed_ticks(time: u64) -> Option<u8> {
    if settings().walks_per_window == 0 {
        return None;
    }
    let current = Task::current();
    let Some(waiter) = waiter(current) else {
        new_waiter(current)?.record.time = time;
        return None;
    };
    // A wait is still open only if its end went unseen.
    let running_since = if waiter.record.since == 0 { waiter.record.time } else { time };
    // SAFETY: the value is this CPU's own, and a tick never interrupts another.
    let beat = unsafe { &mut *BEATS.get_ptr_mut(0)? };
    Some(beat.missed(time, running_since, settings().period).min(u8::MAX.into()) as u8)
}

pub fn woken(task: Task) {
    if let Some(waiter) = waiter(task).filter(|waiter| waiter.record.runnable_since == 0) {
        waiter.record.runnable_since = now();
    }
}

pub fn forget_current() {
    if settings().walks_per_window != 0 {
        let _ = WAITERS.remove(Task::current().address());
    }
}

/// Finds the threads that were asleep before the recording, and the long waits that were not chosen.
#[inline(always)]
pub fn report_if_unwalked(typed: *mut task_struct) -> Option<()> {
    // The verifier allows no arithmetic on the typed pointer, but does on a copy of it.
    let task = Task::at(read_kernel(&raw const typed as u64, 0));
    let (pid, time) = (task.pid(), now());
    let image =
        *value(TARGETS.get_ptr(pid)).filter(|image| image.is_sampled() && !task.is_on_cpu())?;
    let waiter = match waiter(task) {
        Some(waiter)
            if waiter.record.since == 0 || time.saturating_sub(waiter.record.since) < LONG_WAIT =>
        {
            return None;
        }
        Some(waiter) => waiter,
        None => {
            let waiter = new_waiter(task)?;
            (waiter.record.tid, waiter.record.since) = (task.tid(), time);
            waiter.record.runnable_since = if task.is_runnable() { time } else { 0 };
            waiter
        }
    };
    let since = waiter.record.since;
    if waiter.has_stack != 0 || task.is_on_cpu() || !task.has_user_stack() {
        return None;
    }
    let mut entry = RECORDS.reserve::<Sleeper>(0)?;
    // SAFETY: the ring buffer's memory is always initialised, and `Sleeper` is `Pod`.
    let sleeper = unsafe { entry.assume_init_mut() };
    let header = &mut sleeper.header;
    (header.kind, header.time, header.image, header.pid) = (kind::SLEEPER, since, image, pid);
    (header.tid, header.one_wait_in) = (waiter.record.tid, 1);
    header.state = if waiter.record.runnable_since == 0 { 0 } else { state::RUNNABLE };
    task.name(&mut header.thread_name);
    sleeper.thread_pointer = task.thread_pointer();
    // SAFETY: the task is the iterator's, and the second helper writes only `kernel`.
    let written = unsafe {
        read_kernel_into(bpf::bpf_task_pt_regs(typed) as u64, &mut sleeper.registers);
        bpf::bpf_get_task_stack(
            typed,
            sleeper.kernel.as_mut_ptr().cast(),
            size_of_val(&sleeper.kernel) as u32,
            0,
        )
    };
    sleeper.header.kernel_frames = (written.max(0) / 8) as u16;
    // SAFETY: a reference is valid for a read. Another CPU may have run the thread meanwhile.
    if unsafe { core::ptr::read_volatile(&waiter.record.since) } != since {
        entry.discard(BPF_RB_NO_WAKEUP.into());
        return None;
    }
    waiter.has_stack = 1;
    entry.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}
