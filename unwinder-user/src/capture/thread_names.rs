//! The names that `threading` gives, which the kernel learns only from 3.14 on.

use rustc_hash::FxHashMap;

use super::snapshot;
use super::target::Interpreter;
use crate::kernel;
use crate::process::{Pid, tree};

/// Reading all of a process's names may take one part in this many of the time.
const PATIENCE: u64 = 100;

#[derive(Default)]
pub struct ThreadNames {
    /// By the tid that the process itself sees.
    known: FxHashMap<Pid, String>,
    next_read: u64,
}

impl ThreadNames {
    pub fn get(&mut self, pid: Pid, tid: Pid, python: &Interpreter) -> Option<&str> {
        let (own_tid, start) = (tree::own_tid(tid).unwrap_or(tid), kernel::now());
        if !self.known.contains_key(&own_tid) && start >= self.next_read {
            self.known = snapshot::thread_names(pid, python);
            self.next_read = start + (kernel::now() - start) * PATIENCE;
        }
        self.known.get(&own_tid).map(String::as_str)
    }
}
