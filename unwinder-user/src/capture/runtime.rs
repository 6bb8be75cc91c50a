//! What the interpreters know of their threads: states, names and the GIL.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use unwinder_common::arch;
use unwinder_common::python::{ThreadMemo, gil_state};
use unwinder_common::record::state;

use super::target::Interpreter;
use crate::cpython::Objects;
use crate::process::Pid;

const MOST_LINKS: usize = 65_536;

/// How a thread stands to the GIL of any interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gil {
    Holds,
    Waits,
    Neither,
    /// The process runs without one.
    Disabled,
    Unknown,
}

pub struct Runtime {
    pub objects: Objects,
    /// The main one last.
    pub interpreters: Vec<u64>,
    /// By thread pointer.
    pub states: FxHashMap<u64, Vec<u64>>,
    /// Empty if they cannot be found.
    gils: Vec<u64>,
}

impl Runtime {
    pub fn without_threads(pid: Pid, python: &Interpreter) -> Self {
        let (layout, address) = (python.layout, python.runtime.address);
        let objects = Objects::new(pid, layout, python.build().offsets.clone());
        let first = objects.word(address, layout.runtime_interpreters.into());
        let interpreters =
            list(&objects, first, layout.interpreter_next, &mut FxHashSet::default());
        Self { objects, interpreters, states: FxHashMap::default(), gils: Vec::new() }
    }

    pub fn read(pid: Pid, python: &Interpreter) -> Self {
        let Self { objects, interpreters, mut states, .. } = Self::without_threads(pid, python);
        let (layout, mut seen) = (python.layout, FxHashSet::default());
        for interpreter in &interpreters {
            let first = objects.word(*interpreter, layout.interpreter_threads.into());
            for state in list(&objects, first, layout.thread_next, &mut seen) {
                let thread_pointer = objects.word(state, layout.thread_id.into());
                states.entry(thread_pointer.unwrap_or(0)).or_default().push(state);
            }
        }
        let mut gils: Vec<_> = match layout.interpreter_gil {
            0 => vec![python.runtime.address.wrapping_add(layout.runtime_gil.into())],
            at => interpreters.iter().filter_map(|it| objects.word(*it, at.into())).collect(),
        };
        gils.dedup();
        Self { objects, interpreters, states, gils }
    }

    /// The thread's `pthread_t` if it has a state, which is its thread pointer or lies near it.
    pub fn thread_id(&self, thread_pointer: u64) -> u64 {
        if self.states.contains_key(&thread_pointer) {
            return thread_pointer;
        }
        let mut ids = self.states.keys().copied();
        ids.find(|id| arch::is_thread(thread_pointer, *id)).unwrap_or(thread_pointer)
    }

    /// An interpreter's `sys.modules`.
    pub fn modules(&self, interpreter: u64) -> Option<u64> {
        self.objects.field(interpreter, "interpreter_modules")
    }

    /// Spares the walk a search of the whole list for each thread. The walk checks it.
    pub fn hint(&self, thread_pointer: u64) -> ThreadMemo {
        let states = self.states.get(&self.thread_id(thread_pointer));
        match (states.map(Vec::as_slice), &self.interpreters[..]) {
            (Some(&[state]), &[interpreter]) => ThreadMemo::new(state, interpreter),
            _ => ThreadMemo::default(),
        }
    }

    /// `futex` is the address on which the thread sleeps.
    pub fn gil(&self, thread_pointer: u64, futex: Option<u64>) -> Gil {
        let (objects, layout) = (&self.objects, &self.objects.layout);
        let is_own = |state| objects.word(state, layout.thread_id.into()) == Some(thread_pointer);
        let read = |gil: &u64| gil_state(&objects.memory, layout, *gil, futex.unwrap_or(0), is_own);
        let bits = self.gils.iter().flat_map(read).fold(0, |all, bits| all | bits);
        let is_off =
            |gil: &u64| objects.field(*gil, "gil_enabled").is_some_and(|it| it as i32 == 0);
        if self.gils.is_empty() {
            Gil::Unknown
        } else if self.gils.iter().all(is_off) {
            Gil::Disabled
        } else if bits & state::HOLDS_GIL != 0 {
            Gil::Holds
        } else if bits & state::AWAITS_GIL != 0 {
            Gil::Waits
        } else {
            Gil::Neither
        }
    }

    /// The names that `threading` knows, by thread pointer.
    pub fn names(&self) -> FxHashMap<u64, String> {
        self.names_by(|ident, _| self.objects.integer(ident))
    }

    /// The same, by the tid that the process itself sees.
    pub fn names_by_tid(&self) -> FxHashMap<Pid, String> {
        let objects = &self.objects;
        self.names_by(|_, thread| {
            objects.integer(objects.attribute(thread, "_native_id")?)?.try_into().ok()
        })
    }

    /// `key` gets a thread's ident and its `Thread` object.
    fn names_by<K: Hash + Eq>(&self, key: impl Fn(u64, u64) -> Option<K>) -> FxHashMap<K, String> {
        let objects = &self.objects;
        let active = |interpreter: &u64| {
            let modules = objects.items(self.modules(*interpreter)?)?;
            objects.items(objects.attribute(objects.find(&modules, "threading")?, "_active")?)
        };
        let named = |(ident, thread)| {
            Some((key(ident, thread)?, objects.string(objects.attribute(thread, "_name")?)?))
        };
        // The main interpreter comes last, so its names win.
        let threads = self.interpreters.iter().filter_map(active).flatten();
        threads.take(MOST_LINKS).filter_map(named).collect()
    }
}

/// The links of a list, up to one that was seen before.
fn list(objects: &Objects, first: Option<u64>, next: u32, seen: &mut FxHashSet<u64>) -> Vec<u64> {
    std::iter::successors(first, |link| objects.word(*link, next.into()))
        .take_while(|link| *link != 0 && seen.len() < MOST_LINKS && seen.insert(*link))
        .collect()
}
