//! The names that `threading` gives, which the kernel learns only from 3.14 on.

use rustc_hash::FxHashMap;

use super::runtime::Runtime;
use super::target::Interpreter;
use crate::kernel;
use crate::process::{Pid, tree};

/// Reading all of a process's names may take one part in this many of the time.
const PATIENCE: u64 = 100;
const ATTEMPTS: u32 = 3;
const MOST_UNKNOWN: usize = 4096;

#[derive(Default)]
pub struct ThreadNames {
    /// By the tid that the process itself sees.
    known: FxHashMap<Pid, String>,
    next_read: u64,
    /// The count of reads, and what it was when each unknown thread was first asked for.
    reads: u32,
    first_asked: FxHashMap<Pid, u32>,
}

impl ThreadNames {
    /// A thread registers its name only after it has started, so a few reads may miss it.
    pub fn may_yet_learn(&self, tid: Pid) -> bool {
        self.first_asked.get(&tid).is_some_and(|first| self.reads - first < ATTEMPTS)
    }

    pub fn get(&mut self, pid: Pid, tid: Pid, python: &Interpreter) -> Option<&str> {
        let (own_tid, start) = (tree::own_tid(tid).unwrap_or(tid), kernel::now());
        if !self.known.contains_key(&own_tid) && start >= self.next_read {
            self.reads += 1;
            self.known = Runtime::without_threads(pid, python).names_by_tid();
            self.next_read = start + (kernel::now() - start) * PATIENCE;
        }
        if self.first_asked.len() >= MOST_UNKNOWN {
            self.first_asked.clear();
        }
        match self.known.get(&own_tid) {
            Some(_) => drop(self.first_asked.remove(&tid)),
            None => drop(self.first_asked.entry(tid).or_insert(self.reads)),
        }
        self.known.get(&own_tid).map(String::as_str)
    }
}
