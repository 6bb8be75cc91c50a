//! Walks the stack of a waiting thread from the agent. It does not change until the thread runs.

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use unwinder_common::native::{NativeFrame, Registers};
use unwinder_common::python::code::CodeReader;
use unwinder_common::python::{Entry, Host, Layout, MOST_ENTRIES, PythonWalk, Runtime, ThreadMemo};
use unwinder_common::record::Sleeper;
use unwinder_common::tables::ImageId;
use unwinder_common::{Memory, Stop, arch};

use super::cold::{ColdWalk, Supply};
use super::runtime;
use super::target::{Interpreter, Target};
use crate::process::ProcessMemory;

/// A thread's Python frames and markers, leaf first.
#[derive(Default)]
pub struct Entries(pub Vec<Entry>);

impl Host for Entries {
    fn push(&mut self, entry: Entry) -> Result<(), Stop> {
        (self.0.len() < MOST_ENTRIES as usize).then(|| self.0.push(entry)).ok_or(Stop::TooDeep)
    }

    fn meet_code(&mut self, _: &mut CodeReader, _: u64, _: u32) {}
}

/// The frames of the thread with that thread pointer, and the walk that found them.
pub fn walk_python(
    memory: &impl Memory,
    layout: &Layout,
    (runtime, thread_pointer): (Runtime, u64),
    mut hint: ThreadMemo,
) -> (Vec<Entry>, Stop, PythonWalk) {
    let (mut walk, mut entries) = (PythonWalk::zeroed(), Entries::default());
    walk.select(runtime, thread_pointer);
    walk.find_states(memory, layout, &mut hint, 1);
    let stop = walk.run(memory, layout, &mut entries);
    (entries.0, stop, walk)
}

pub struct Asleep {
    /// If it reached the root.
    pub python_walk: Option<PythonWalk>,
    pub python: Vec<Entry>,
    pub python_stop: Stop,
    pub native: Vec<NativeFrame>,
    pub native_stop: Stop,
    pub gil_state: u8,
}

/// Each process's thread states, and when they were listed. Were each of a thousand threads to
/// search the list, that would take seconds.
#[derive(Default)]
pub struct StateLists(FxHashMap<ImageId, (u64, runtime::Runtime)>);

impl StateLists {
    fn hint(&mut self, sleeper: &Sleeper, python: &Interpreter) -> ThreadMemo {
        let header = &sleeper.header;
        let read = || (crate::kernel::now(), runtime::Runtime::read(header.pid, python));
        let list = self.0.entry(header.image).or_insert_with(read);
        if list.0 < header.time {
            *list = read();
        }
        list.1.hint(sleeper.thread_pointer)
    }
}

pub fn walk(
    sleeper: &Sleeper,
    target: &mut Target,
    supply: &mut impl Supply,
    lists: &mut StateLists,
) -> Asleep {
    let memory = ProcessMemory::new(target.pid);
    let (mut entries, mut python_stop, mut gil_state) = (Vec::new(), Stop::Root, 0);
    let mut python_walk = None;
    if let Some(python) = &target.interpreter {
        let thread = (python.runtime, sleeper.thread_pointer);
        let walk;
        (entries, python_stop, walk) =
            walk_python(&memory, &python.layout, thread, lists.hint(sleeper, python));
        let futex = arch::futex_address(&sleeper.registers).unwrap_or(0);
        gil_state = walk.gil_state(&memory, &python.layout, futex).unwrap_or(0);
        python_walk = (python_stop == Stop::Root).then_some(walk);
    }
    let (mut native, mut registers) = (Vec::new(), Registers::zeroed());
    arch::load_registers(&mut registers, &sleeper.registers);
    let time = crate::kernel::now();
    let native_stop = match registers.pc() {
        0 => Stop::Root,
        _ if arch::is_32_bit(&sleeper.registers) => Stop::ThirtyTwoBit,
        _ => ColdWalk {
            target,
            memory: &memory,
            supply,
            python: &entries,
            frames: &mut native,
            time,
        }
        .run(&registers),
    };
    Asleep { python_walk, python: entries, python_stop, native, native_stop, gil_state }
}
