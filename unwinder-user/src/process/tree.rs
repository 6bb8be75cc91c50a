//! Which processes there are, and how they are related.

use std::collections::HashMap;

use super::{Pid, proc_path};

fn numbered_entries(folder: &str) -> Vec<Pid> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn all() -> Vec<Pid> {
    numbered_entries("/proc")
}

pub fn threads(pid: Pid) -> Vec<Pid> {
    numbered_entries(&proc_path(pid, "task"))
}

/// The process to which a thread belongs.
pub fn process_of(tid: Pid) -> Option<Pid> {
    Some(procfs::process::Process::new(tid as i32).ok()?.status().ok()?.tgid as Pid)
}

/// A thread's id in its own pid namespace.
pub fn own_tid(tid: Pid) -> Option<Pid> {
    Some(procfs::process::Process::new(tid as i32).ok()?.status().ok()?.nspid?.pop()? as Pid)
}

pub fn parent(pid: Pid) -> Option<Pid> {
    Some(procfs::process::Process::new(pid as i32).ok()?.stat().ok()?.ppid as Pid)
}

/// In seconds since the Unix epoch.
pub fn start_time(pid: Pid) -> Option<i64> {
    let ticks = procfs::process::Process::new(pid as i32).ok()?.stat().ok()?.starttime;
    Some((procfs::boot_time_secs().ok()? + ticks / procfs::ticks_per_second()) as i64)
}

/// Parents before their children, without `roots` themselves.
pub fn descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for pid in all() {
        children.entry(parent(pid).unwrap_or(0)).or_default().push(pid);
    }
    let mut found = roots.to_vec();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found.split_off(roots.len())
}
