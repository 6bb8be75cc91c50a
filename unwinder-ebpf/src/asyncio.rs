//! Sends the asyncio tasks of a sample, read while its thread stands still.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use unwinder_common::asyncio::{Links, TaskLayout, TaskWalk};
use unwinder_common::python::{Layout, PythonWalk};
use unwinder_common::tables::ImageId;

use crate::draft::Draft;
use crate::helpers::{UserMemory, send};
use crate::maps::value;
use crate::python_host::PythonHost;

/// The processes in which the agent has found asyncio.
#[map]
static TASK_LAYOUTS: HashMap<ImageId, TaskLayout> = HashMap::with_max_entries(1, 0);
/// By CPU.
#[map]
static TASK_WALKS: Array<TaskWalk> = Array::with_max_entries(1, 0);

/// `frames` has walked the thread to its root.
#[inline(never)]
pub fn send_tasks(draft: &mut Draft, frames: &mut PythonWalk, layout: &Layout) {
    let sample = &draft.record.header;
    let Some(at) = value(TASK_LAYOUTS.get_ptr(sample.image)) else { return };
    let Some(walk) = TASK_WALKS.get_ptr_mut(sample.cpu) else { return };
    // SAFETY: each CPU has its own, and this runs with interrupts off.
    let walk = unsafe { &mut *walk };
    (walk.header.cpu, walk.header.time) = (sample.cpu, sample.time);
    let links = Links { memory: &UserMemory, python: layout, at };
    let task = walk.find_running(&links, frames);
    if task != 0 {
        walk.run(&links, task, frames, &mut PythonHost { draft, layout });
        send(walk.record(), false);
    }
}
