//! Keeps the set of processes to sample. The agent removes those that have ended.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use unwinder_common::record::{Lifecycle, kind};
use unwinder_common::tables::{ImageId, scope};

use crate::helpers::{now, send};
use crate::maps::{IMAGES, TARGETS, counters, settings, value};
use crate::task::{self, Task};

pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub image: ImageId,
}

/// The current thread, if it is to be sampled.
#[inline(always)]
pub fn current_thread() -> Option<Thread> {
    let pid = task::current_pid();
    let image = current_image(pid).filter(|image| image.is_sampled())?;
    Some(Thread { pid, tid: task::current_tid(), image })
}

/// The image of the current process, whose pid is `pid`, if it is a target.
#[inline(always)]
fn current_image(pid: u32) -> Option<ImageId> {
    let settings = settings();
    // Pid zero is the idle task, or one that the agent's namespace cannot see.
    if pid == 0
        || (settings.scope == scope::CGROUP && !task::current_is_under_cgroup(settings.cgroup))
    {
        return None;
    }
    if let Some(image) = value(TARGETS.get_ptr(pid)) {
        return Some(*image);
    }
    if settings.scope == scope::LISTED {
        return None;
    }
    let image = ImageId::new(now(), pid);
    TARGETS.insert(pid, image, BPF_NOEXIST.into()).is_ok().then_some(image)
}

pub fn forked(child: Task) {
    let (parent, pid) = (task::current_pid(), child.pid());
    if pid == parent || pid == 0 {
        return;
    }
    match current_image(parent) {
        Some(ImageId::LAUNCHER) => add(pid, ImageId::LAUNCHING),
        Some(inherited) if settings().follow_children != 0 => {
            let time = now();
            let image = ImageId::new(time, pid);
            if let Some(known) = value(IMAGES.get_ptr(inherited)) {
                // Without the entry, the child's first sample asks the agent for one.
                let _ = IMAGES.insert(image, known, BPF_ANY.into());
            }
            add(pid, image);
            send(bytemuck::bytes_of(&Lifecycle { kind: kind::FORK, pid, time, image }), false);
        }
        // The pid may be that of a target which has ended.
        _ => drop(TARGETS.remove(pid)),
    }
}

/// Returns the pid and its new image, if the process is a target.
pub fn executed() -> Option<(u32, ImageId)> {
    let pid = task::current_pid();
    if current_image(pid).is_none() {
        // It may come back into the cgroup with its new program.
        let _ = TARGETS.remove(pid);
        return None;
    }
    let time = now();
    let image = ImageId::new(time, pid);
    add(pid, image);
    send(bytemuck::bytes_of(&Lifecycle { kind: kind::EXEC, pid, time, image }), true);
    Some((pid, image))
}

/// The process stays a target for now, as freeing its memory takes time.
pub fn exiting() {
    let pid = task::current_pid();
    if let Some(&image) = value(TARGETS.get_ptr(pid))
        && Task::current().is_last_thread()
    {
        send(bytemuck::bytes_of(&Lifecycle { kind: kind::EXIT, pid, time: now(), image }), false);
    }
}

#[inline(always)]
fn add(pid: u32, image: ImageId) {
    if TARGETS.insert(pid, image, BPF_ANY.into()).is_err()
        && let Some(counters) = counters()
    {
        counters.untracked += 1;
    }
}
