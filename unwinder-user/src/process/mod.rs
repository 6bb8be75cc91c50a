//! Other processes: their mappings, files, memory and identity.

mod access;
pub mod cgroup;
mod identity;
mod maps;
mod memory;
pub mod registers;
pub mod tree;

pub use access::{Access, open_mapped, own_vdso, sealed_file};
pub use identity::{command_line, labels, name};
pub use maps::{MappedFile, Region, RegionMap, executable_regions};
pub use memory::ProcessMemory;

/// As the agent's pid namespace sees it.
pub type Pid = u32;

fn proc_path(pid: Pid, entry: &str) -> String {
    format!("/proc/{pid}/{entry}")
}

/// The folder in /proc of a thread that still runs. A main thread that has exited before the
/// others has no mappings, root or memory there.
fn live_thread(pid: Pid) -> Pid {
    let is_live = |tid: &Pid| std::fs::read_link(proc_path(*tid, "root")).is_ok();
    if is_live(&pid) { pid } else { tree::threads(pid).into_iter().find(is_live).unwrap_or(pid) }
}

/// Becomes readable when the process has ended.
pub fn end_notice(pid: Pid) -> Option<std::os::fd::OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.try_into().ok()?)?;
    rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok()
}

pub fn exists(pid: Pid) -> bool {
    std::fs::exists(proc_path(pid, "")).unwrap_or(true)
}

/// Whether the agent lacks the right to read the process.
pub fn is_off_limits(pid: Pid) -> bool {
    executable_regions(pid).is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}
