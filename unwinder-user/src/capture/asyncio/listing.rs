//! Lists each thread's tasks, in a process that may be changing them.

use std::time::Instant;

use rustc_hash::FxHashMap;
use unwinder_common::Memory;

use super::module::{Asyncio, Registry};
use crate::capture::runtime::Runtime;
use crate::cpython::Objects;

const MOST_TASKS: usize = 200_000;
const MOST_BASES: usize = 8;
const ATTEMPTS: usize = 3;

pub struct Listed {
    pub thread_pointer: u64,
    pub thread_state: u64,
    /// Zero if the thread runs none.
    pub running_loop: u64,
    /// Their addresses, which anything else may have by the time that they are read.
    pub tasks: Vec<u64>,
    /// Some are missing: they kept changing, or were too many.
    pub is_cut: bool,
}

impl Asyncio {
    /// Before 3.14, a task is a thread's only while that runs its loop. The threads that
    /// there is no time for are cut.
    pub fn list(&self, runtime: &Runtime, deadline: Instant) -> Vec<Listed> {
        let objects = &runtime.objects;
        let (mut by_loop, mut is_cut) = (FxHashMap::<u64, Vec<u64>>::default(), false);
        if let Registry::WeakSet(set) = self.registry {
            let tasks = (0..ATTEMPTS).find_map(|_| referents(objects, set));
            is_cut = tasks.as_ref().is_none_or(|tasks| tasks.len() == MOST_TASKS);
            for task in tasks.unwrap_or_default() {
                by_loop.entry(self.links(&objects.memory).loop_of(task)).or_default().push(task);
            }
            by_loop.remove(&0);
        }
        let list = |(thread_pointer, thread_state): (u64, u64)| {
            let is_late = Instant::now() >= deadline;
            let running_loop = (!is_late).then(|| self.running_loop(objects, thread_state));
            let running_loop = running_loop.flatten().unwrap_or(0);
            let mut tasks = by_loop.remove(&running_loop).unwrap_or_default();
            let is_cut = match self.registry {
                _ if is_late => true,
                Registry::WeakSet(_) => is_cut && running_loop != 0,
                Registry::Rings { thread_tasks, task_node } => {
                    let head = thread_state.wrapping_add(thread_tasks);
                    let closes = (0..ATTEMPTS).any(|_| follow(objects, head, &mut tasks).is_some());
                    tasks.iter_mut().for_each(|node| *node = node.wrapping_sub(task_node));
                    !closes
                }
            };
            Listed { thread_pointer, thread_state, running_loop, tasks, is_cut }
        };
        let states = runtime.states.iter();
        let states = states.flat_map(|(pointer, states)| states.iter().map(|it| (*pointer, *it)));
        states.map(list).filter(|listed| listed.is_cut || !listed.tasks.is_empty()).collect()
    }

    fn running_loop(&self, objects: &Objects, state: u64) -> Option<u64> {
        if self.thread_loop != 0 {
            return objects.word(state, self.thread_loop);
        }
        let own = objects.items(objects.field(state, "thread_dict").filter(|it| *it != 0)?)?;
        let found = objects.find(&own, "__asyncio_running_event_loop__")?;
        if objects.is(found, "_RunningLoopHolder") {
            objects.first_field(found)
        } else {
            Some(found)
        }
    }

    /// Whether the object is a task that is not done.
    pub fn is_live_task(&self, memory: &impl Memory, objects: &Objects, object: u64) -> bool {
        let class = memory.field(object, self.python.object_type).ok();
        let base =
            |class: &u64| (*class != self.task_type).then(|| objects.field(*class, "type_base"))?;
        std::iter::successors(class, base).take(MOST_BASES).any(|class| class == self.task_type)
            && self.links(memory).is_pending(object)
    }
}

/// `None` if the ring does not close, as when it changes while it is read.
fn follow(objects: &Objects, head: u64, nodes: &mut Vec<u64>) -> Option<()> {
    nodes.clear();
    let (mut last, mut node) = (head, objects.word(head, 0)?);
    while node != head {
        let [next, previous] = objects.words(node, 2)?[..] else { return None };
        (previous == last && nodes.len() < MOST_TASKS).then(|| nodes.push(node))?;
        (last, node) = (node, next);
    }
    Some(())
}

/// What the weak references in a `set` refer to. `None` if it moved while it was read.
fn referents(objects: &Objects, set: u64) -> Option<Vec<u64>> {
    let place = || objects.field(set, "set_table").zip(objects.field(set, "set_mask"));
    let (table, mask) = place()?;
    let slots = objects.words(table, (mask.min(MOST_TASKS as u64 * 5) + 1) * 2)?;
    (place()? == (table, mask)).then_some(())?;
    // A slot holds a key and its hash, which is -1 once the key has been removed.
    let references = slots.chunks(2).filter(|slot| slot[0] != 0 && slot[1] != u64::MAX);
    let mut tasks: Vec<_> =
        references.take(MOST_TASKS).filter_map(|slot| objects.first_field(slot[0])).collect();
    tasks.sort_unstable();
    tasks.dedup();
    Some(tasks)
}
