//! Follows a task's awaiters, and each one's coroutines.

use bytemuck::{Pod, Zeroable};

use super::{Links, Waiter};
use crate::python::{Entry, Host, PythonWalk};
use crate::record::kind;
use crate::{Memory, opaque};

const MOST_TASKS: u32 = 32;
const MOST_ENTRIES: u32 = 1024;
const MOST_TURNS: u32 = 2048;
const NAME_ENTRIES: usize = size_of::<Name>() / size_of::<Entry>();

/// The record of the tasks of the sample that comes next from this CPU.
///
/// Each task follows, innermost first: a marker with its address, its [`Name`], and its coroutines,
/// outermost first. A running task has none, as they are among its thread's frames.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ChainHeader {
    pub kind: u32,
    pub cpu: u32,
    /// That of the sample.
    pub time: u64,
    /// The code object of the running task's outermost coroutine, and how many frames call it.
    pub code: u64,
    pub callers: u32,
    /// One if the last task may have an awaiter that is missing.
    pub is_cut: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Name {
    /// Of a default name that has no text yet.
    pub number: u32,
    /// The bytes in `text`, and in each character.
    pub length: u16,
    pub width: u8,
    pub is_cut: u8,
    pub text: [u8; 120],
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct TaskWalk {
    /// The task that was met last, and how many of its slots are done.
    task: u64,
    task_slot: u64,
    /// That task, or a future that waits for it; and the slot that comes next.
    future: u64,
    slot: u64,
    /// The coroutine, or the frame, that comes next.
    next: u64,
    tasks: u32,
    length: u32,
    /// The entries of the tasks that have all their coroutines.
    whole: u32,
    is_found: bool,
    pub header: ChainHeader,
    entries: [Entry; MOST_ENTRIES as usize + NAME_ENTRIES],
}

impl TaskWalk {
    /// After a whole walk of a thread's frames, the task that they run, or zero.
    ///
    /// The callers of its coroutine must lead to the thread's own outermost frame, so neither
    /// another thread's task nor one that has not yet been resumed is taken for it.
    #[inline(always)]
    pub fn find_running<M: Memory>(&mut self, links: &Links<M>, frames: &PythonWalk) -> u64 {
        (self.slot, self.next, self.is_found) = (links.running_slots(), 0, false);
        M::repeat(MOST_TURNS, |_| self.search(links, frames));
        if self.is_found { self.task } else { 0 }
    }

    #[inline(always)]
    fn search<M: Memory>(&mut self, links: &Links<M>, frames: &PythonWalk) -> bool {
        let (root, state) = frames.outermost();
        if self.next != 0 {
            self.is_found = self.next == root;
            let owner = links.field(self.next, links.python.frame_entry) as u8;
            self.header.callers += u32::from(!self.is_found && !links.python.is_marker(owner));
            self.next = links.field(self.next, links.python.frame_previous);
            return !self.is_found;
        }
        if self.slot == 0 {
            return false;
        }
        self.slot -= 1;
        self.task = links.running_task(state, self.slot);
        let coroutine = links.coroutine(self.task);
        if coroutine != 0 {
            self.next = links.frame_of(coroutine);
            self.header.code = links.field(self.next, links.python.frame_code) & !3;
            self.header.callers = 0;
        }
        true
    }

    /// Walks from `task`. The host meets the code objects, but is given no entry.
    #[inline(always)]
    pub fn run<M: Memory>(
        &mut self,
        links: &Links<M>,
        task: u64,
        frames: &mut PythonWalk,
        host: &mut impl Host,
    ) {
        (self.header.kind, self.header.is_cut) = (kind::TASKS, 1);
        (self.task, self.future, self.next) = (task, 0, 0);
        (self.tasks, self.length, self.whole) = (0, 0, 0);
        M::repeat(MOST_TURNS, |_| self.advance(links, frames, host).is_some());
    }

    /// The record of the last walk.
    #[inline(always)]
    pub fn record(&self) -> &[u8] {
        let entries = opaque(self.whole.into()).min(MOST_ENTRIES.into()) as usize;
        let start = core::mem::offset_of!(Self, header);
        // SAFETY: the header and the entries are plain data, and lie together at the end of `self`.
        unsafe {
            core::slice::from_raw_parts(
                (&raw const *self).cast::<u8>().add(start),
                size_of::<ChainHeader>() + entries * size_of::<Entry>(),
            )
        }
    }

    #[inline(always)]
    fn advance<M: Memory>(
        &mut self,
        links: &Links<M>,
        frames: &mut PythonWalk,
        host: &mut impl Host,
    ) -> Option<()> {
        if self.future == 0 {
            return self.enter_task(links).then_some(());
        }
        if self.next != 0 {
            let frame = links.frame_of(self.next);
            self.push(frames.entry_at(links.memory, links.python, host, frame).ok()?)?;
            self.next = links.awaited(self.next);
            return Some(());
        }
        self.whole = self.length;
        if self.slot >= links.waiter_slots(self.future) {
            if self.future == self.task {
                self.header.is_cut = 0;
                return None;
            }
            // Nothing waits for that future, but the task may have other waiters.
            (self.future, self.slot) = (self.task, self.task_slot);
            return Some(());
        }
        let waiter = links.waiter(self.future, self.slot);
        self.slot += 1;
        if self.future == self.task {
            self.task_slot = self.slot;
        }
        match waiter {
            Waiter::Task(task) => (self.task, self.future) = (task, 0),
            Waiter::Future(future) => (self.future, self.slot) = (future, 0),
            Waiter::Other => {}
        }
        Some(())
    }

    #[inline(never)]
    fn enter_task<M: Memory>(&mut self, links: &Links<M>) -> bool {
        if self.tasks >= MOST_TASKS
            || self.push(Entry::marker(self.task)).is_none()
            || self.push_name(links).is_none()
        {
            return false;
        }
        let coroutine = links.coroutine(self.task);
        // A coroutine that yields is called suspended a moment before it leaves the stack.
        let is_running = (self.is_found && self.tasks == 0) || links.is_running(coroutine);
        self.next = if is_running { 0 } else { coroutine };
        (self.future, self.slot, self.tasks) = (self.task, 0, self.tasks + 1);
        true
    }

    #[inline(always)]
    fn end(&self) -> usize {
        opaque(self.length.into()) as usize % MOST_ENTRIES as usize
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry) -> Option<()> {
        (self.length < MOST_ENTRIES).then_some(())?;
        self.entries[self.end()] = entry;
        self.length += 1;
        Some(())
    }

    #[inline(always)]
    fn push_name<M: Memory>(&mut self, links: &Links<M>) -> Option<()> {
        (self.length <= MOST_ENTRIES - NAME_ENTRIES as u32).then_some(())?;
        let end = self.end();
        let room: &mut [Entry; NAME_ENTRIES] = self.entries[end..].first_chunk_mut()?;
        let name: &mut Name = bytemuck::must_cast_mut(room);
        (name.number, name.length, name.is_cut) = (links.number_of(self.task), 0, 0);
        if name.number == 0 {
            let span = links.text_of(self.task)?;
            let length = opaque(span.length.into()).min(name.text.len() as u64);
            links.memory.read(span.address, &mut name.text[..length as usize]).ok()?;
            (name.length, name.width) = (length as u16, span.width as u8);
            name.is_cut = u8::from(length < span.length.into());
        }
        self.length += NAME_ENTRIES as u32;
        Some(())
    }
}

const _: () = assert!(size_of::<ChainHeader>() == 32 && size_of::<Name>() == 128);
