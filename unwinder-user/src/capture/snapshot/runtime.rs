//! What the interpreters know of their threads: states, names and the GIL.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use unwinder_common::arch;
use unwinder_common::python::ThreadMemo;

use super::objects::Objects;
use crate::capture::target::Interpreter;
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
    pub interpreters: Vec<u64>,
    /// By thread pointer.
    pub states: FxHashMap<u64, Vec<u64>>,
    /// Empty if they cannot be found.
    gils: Vec<u64>,
}

impl Runtime {
    pub fn read(pid: Pid, python: &Interpreter) -> Self {
        let (layout, address) = (python.layout, python.runtime.address);
        let objects = Objects::new(pid, python);
        let mut seen = FxHashSet::default();
        let mut list = |owner: u64, head: u32, next: u32| -> Vec<u64> {
            let first = objects.word(owner, head.into());
            std::iter::successors(first, |link| objects.word(*link, next.into()))
                .take_while(|link| *link != 0 && seen.len() < MOST_LINKS && seen.insert(*link))
                .collect()
        };
        let interpreters = list(address, layout.runtime_interpreters, layout.interpreter_next);
        let mut states: FxHashMap<u64, Vec<u64>> = FxHashMap::default();
        for interpreter in &interpreters {
            for state in list(*interpreter, layout.interpreter_threads, layout.thread_next) {
                let thread_pointer = objects.word(state, layout.thread_id.into());
                states.entry(thread_pointer.unwrap_or(0)).or_default().push(state);
            }
        }
        let mut gils: Vec<_> = match layout.interpreter_gil {
            0 => vec![address.wrapping_add(layout.runtime_gil.into())],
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

    /// Spares the walk a search of the whole list for each thread. The walk checks it.
    pub fn hint(&self, thread_pointer: u64) -> ThreadMemo {
        match (self.states.get(&thread_pointer).map(Vec::as_slice), &self.interpreters[..]) {
            (Some(&[state]), &[interpreter]) => ThreadMemo::new(state, interpreter),
            _ => ThreadMemo::default(),
        }
    }

    /// `futex` is the address on which the thread sleeps.
    pub fn gil(&self, thread_pointer: u64, futex: Option<u64>) -> Gil {
        let (objects, layout) = (&self.objects, &self.objects.layout);
        let holds = |gil: &u64| {
            let holder = objects.word(*gil, layout.gil_holder.into()).unwrap_or(0);
            objects.word(holder, layout.thread_id.into()) == Some(thread_pointer)
                && objects.word(*gil, layout.gil_locked.into()).is_some_and(|it| it as i32 > 0)
        };
        let is_off =
            |gil: &u64| objects.field(*gil, "gil_enabled").is_some_and(|it| it as i32 == 0);
        // The GIL's mutexes and condition variables lie inside it.
        let size = u64::from(layout.gil_size);
        let waits = |gil: &u64| futex.is_some_and(|futex| futex.wrapping_sub(*gil) < size);
        if self.gils.is_empty() {
            Gil::Unknown
        } else if self.gils.iter().all(is_off) {
            Gil::Disabled
        } else if self.gils.iter().any(holds) {
            Gil::Holds
        } else if self.gils.iter().any(waits) {
            Gil::Waits
        } else {
            Gil::Neither
        }
    }

    /// The names that `threading` knows, by thread pointer.
    pub fn names(&self) -> FxHashMap<u64, String> {
        self.names_by(|ident, _| self.objects.integer(ident))
    }

    /// `key` gets a thread's ident and its `Thread` object.
    pub fn names_by<K: Hash + Eq>(
        &self,
        key: impl Fn(u64, u64) -> Option<K>,
    ) -> FxHashMap<K, String> {
        let objects = &self.objects;
        let active = |interpreter: &u64| {
            let modules = objects.items(objects.field(*interpreter, "interpreter_modules")?)?;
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
