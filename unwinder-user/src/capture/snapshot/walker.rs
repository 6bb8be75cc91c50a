//! Walks a thread with the sampler's own walkers, disturbing it as little as possible.

use std::io;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use unwinder_common::native::NativeFrame;
use unwinder_common::python::Entry;
use unwinder_common::record::StackPage;
use unwinder_common::{Memory, PAGE_SIZE, Stop, arch};

use super::hold::while_held;
use super::thread::{self, Position, State, Status};
use crate::capture::cold::{ColdWalk, SampleMemory, Unsupplied};
use crate::capture::runtime::{Gil, Runtime};
use crate::capture::sleeper;
use crate::capture::space::Code;
use crate::capture::target::Target;
use crate::cfi;
use crate::process::{Pid, ProcessMemory};

/// A running thread can be caught half way through a call.
const ATTEMPTS: usize = 4;
const LONGEST_PROLOGUE: u64 = 256;
const LARGEST_COPY: u64 = 256 << 10;

/// One look at a thread. The frames are leaf first.
pub struct Walk {
    pub thread_pointer: u64,
    pub gil: Gil,
    pub python: Vec<Entry>,
    pub python_stop: Stop,
    pub native: Vec<NativeFrame>,
    pub native_stop: Stop,
}

impl Walk {
    fn is_whole(&self) -> bool {
        (self.python_stop, self.native_stop) == (Stop::Root, Stop::Root)
    }
}

pub struct Sighting {
    pub status: Status,
    pub wait_channel: Option<String>,
    pub kernel: Vec<String>,
    pub walk: io::Result<Walk>,
}

pub struct Walker<'a> {
    pub target: &'a mut Target,
    pub runtime: Option<&'a Runtime>,
    pub memory: ProcessMemory,
    /// For how long the last thread was stopped, in all.
    pub held: Duration,
}

impl Walker<'_> {
    /// `None` if the thread is gone.
    pub fn look_at(&mut self, tid: Pid) -> Option<Sighting> {
        self.held = Duration::ZERO;
        let mut best: Option<Sighting> = None;
        for _ in 0..ATTEMPTS {
            let needs_live_stack = (best.iter().flat_map(|best| &best.walk))
                .any(|walk| walk.native_stop == Stop::StackCopy);
            let Some(sighting) = self.attempt(tid, needs_live_stack) else {
                return best.filter(|best| best.walk.is_ok());
            };
            let is_final = match (&sighting.walk, sighting.status.state) {
                (Ok(walk), _) if walk.is_whole() => true,
                (Ok(walk), state) => state != State::Running && walk.native_stop != Stop::StackCopy,
                (Err(_), State::Exited) => true,
                (Err(error), _) => error.kind() == io::ErrorKind::TimedOut && best.is_some(),
            };
            if sighting.walk.is_ok() || best.as_ref().is_none_or(|best| best.walk.is_err()) {
                best = Some(sighting);
            }
            if is_final {
                break;
            }
        }
        best
    }

    fn attempt(&mut self, tid: Pid, needs_live_stack: bool) -> Option<Sighting> {
        let status = Status::of(tid)?;
        let (wait_channel, kernel) = match status.state {
            State::Running | State::Exited => (None, Vec::new()),
            _ => (thread::wait_channel(tid), thread::kernel_stack(tid)),
        };
        let walk = match (status.state, self.undisturbed(tid, &status)) {
            (State::Exited, _) => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            (state, Some(walk)) if walk.is_whole() || state == State::Uninterruptible => Ok(walk),
            (_, partial) => self.held(tid, needs_live_stack).or_else(|error| partial.ok_or(error)),
        };
        Some(Sighting { status, wait_channel, kernel, walk })
    }

    /// A stop makes some system calls fail with `EINTR`, so a sleeper is first read as it lies.
    /// That holds if it has not run meanwhile.
    fn undisturbed(&mut self, tid: Pid, before: &Status) -> Option<Walk> {
        let memory = ProcessMemory::new(self.target.pid);
        let position = || Position::of_sleeper(tid, &memory).ok().flatten();
        let start = position().filter(|_| before.state != State::Running)?;
        let mut walk = self.python(&start);
        self.native(&start, &memory, &mut walk);
        if let Some(frame_pointer) = self.missing_frame_pointer(&walk) {
            let certain = (std::mem::take(&mut walk.native), walk.native_stop);
            self.native(&start.with_frame_pointer(frame_pointer), &memory, &mut walk);
            if walk.native_stop != Stop::Root {
                (walk.native, walk.native_stop) = certain;
            }
        }
        if matches!(walk.native_stop, Stop::BadStackPointer | Stop::StackCopy) {
            walk.native_stop = Stop::LostRegister;
        }
        if start.thread_pointer == 0 && self.runtime.is_some() {
            (walk.python_stop, walk.gil) = (Stop::LostRegister, Gil::Unknown);
        }
        (position() == Some(start) && Status::of(tid).as_ref() == Some(before)).then_some(walk)
    }

    /// The value that the walk's last frame needed, if its prologue leads to a return address.
    fn missing_frame_pointer(&self, walk: &Walk) -> Option<u64> {
        let last = walk.native.last().filter(|_| walk.native_stop == Stop::BadStackPointer)?;
        let Code::File { binary, bias } = &self.target.space.get(last.instruction)?.1.code else {
            return None;
        };
        let address = last.instruction.wrapping_sub(*bias);
        let row = binary.rules.borrow_mut().page(&binary.elf, address).row(address)?.clone();
        let start = row.function.filter(|_| row.rule.follows_frame_pointer())?;
        let size = cfi::frame_size(&binary.elf.read(start, LONGEST_PROLOGUE).ok()?)?;
        let frame_pointer = last.stack_pointer().checked_add(size)?.checked_sub(16)?;
        let before_return = self.memory.field(frame_pointer, 8).ok()?.wrapping_sub(8);
        arch::ends_in_call(self.memory.word(before_return).ok()?).then_some(frame_pointer)
    }

    /// Unwind tables come from files that may be slow, so the native walk is of a copy where that
    /// is enough.
    fn held(&mut self, tid: Pid, needs_live_stack: bool) -> io::Result<Walk> {
        let process = ProcessMemory::new(self.target.pid);
        let (position, mut walk, copy) = while_held(tid, |position| {
            let start = Instant::now();
            let mut walk = self.python(position);
            let copy = (!needs_live_stack).then(|| self.copy_stack(position));
            if needs_live_stack {
                self.native(position, &process, &mut walk);
            }
            self.held += start.elapsed();
            (*position, walk, copy)
        })?;
        if let Some(stack) = &copy {
            let memory = SampleMemory { stack, space: self.target.space.clone(), process };
            self.native(&position, &memory, &mut walk);
        } else if walk.native_stop == Stop::StackCopy {
            walk.native_stop = Stop::StackUnreadable;
        }
        Ok(walk)
    }

    fn copy_stack(&self, position: &Position) -> Vec<StackPage> {
        let start = position.registers.stack_pointer().saturating_sub(arch::RED_ZONE);
        // The C library keeps a thread's block at the top of its stack.
        let size = position.thread_pointer.wrapping_sub(start).min(LARGEST_COPY);
        let pages = (start & !(PAGE_SIZE - 1)..start.saturating_add(size)).step_by(PAGE_SIZE as _);
        let copy = |address| {
            let mut page = StackPage { address, ..StackPage::zeroed() };
            self.memory.read(address, &mut page.bytes).ok().map(|()| page)
        };
        pages.map_while(copy).collect()
    }

    fn python(&self, position: &Position) -> Walk {
        let Position { thread_pointer, futex, .. } = *position;
        let thread_pointer = self.runtime.map_or(thread_pointer, |it| it.thread_id(thread_pointer));
        let mut walk = Walk {
            thread_pointer,
            gil: self.runtime.map_or(Gil::Unknown, |runtime| runtime.gil(thread_pointer, futex)),
            python: Vec::new(),
            python_stop: Stop::Root,
            native: Vec::new(),
            native_stop: Stop::Root,
        };
        if let Some((python, runtime)) = self.target.interpreter.as_ref().zip(self.runtime) {
            let (thread, hint) = ((python.runtime, thread_pointer), runtime.hint(thread_pointer));
            (walk.python, walk.python_stop, _) =
                sleeper::walk_python(&self.memory, &python.layout, thread, hint);
        }
        walk
    }

    fn native(&mut self, position: &Position, memory: &impl Memory, walk: &mut Walk) {
        let (target, python, frames) = (&mut *self.target, &walk.python, &mut walk.native);
        let cold = ColdWalk { target, memory, supply: &mut Unsupplied, python, frames, time: 0 };
        walk.native_stop = cold.run(&position.registers);
    }
}
