//! A task and those that await it, as a task walk found them.

use unwinder_common::asyncio::{ChainHeader, Name};
use unwinder_common::python::Entry;

use crate::cpython;
use crate::profile::{Frame, FrameKind};

pub struct Task {
    pub address: u64,
    pub name: String,
    /// Outermost first. A running task has none.
    pub coroutines: Vec<Entry>,
}

pub enum Step<'a> {
    Task(Frame),
    Coroutine(&'a Entry),
}

pub struct Chain {
    pub header: ChainHeader,
    /// Innermost first.
    pub tasks: Vec<Task>,
}

impl Chain {
    pub fn parse(mut record: &[u8]) -> Option<Self> {
        fn take<T: bytemuck::Pod>(bytes: &mut &[u8]) -> Option<T> {
            Some(bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<T>())?))
        }
        let mut chain = Self { header: take(&mut record)?, tasks: Vec::new() };
        while let Some(entry) = take::<Entry>(&mut record) {
            if !entry.is_marker() {
                chain.tasks.last_mut()?.coroutines.push(entry);
                continue;
            }
            // Tasks that wait for each other: the ring is shown once.
            if chain.tasks.iter().any(|task| task.address == entry.address) {
                chain.header.is_cut = 0;
                break;
            }
            let name = spell(&take(&mut record)?)?;
            chain.tasks.push(Task { address: entry.address, name, coroutines: Vec::new() });
        }
        Some(chain)
    }

    /// The index of the running task's outermost coroutine among its thread's entries.
    pub fn place_in(&self, entries: &[Entry]) -> Option<usize> {
        let frames = entries.iter().enumerate().filter(|(_, entry)| !entry.is_marker());
        let (index, entry) = frames.rev().nth(self.header.callers as usize)?;
        (entry.address == self.header.code).then_some(index)
    }

    pub fn coroutines(&self) -> impl Iterator<Item = &Entry> {
        self.tasks.iter().flat_map(|task| &task.coroutines)
    }

    /// Leaf first.
    pub fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let label =
            |name: &str| Step::Task(Frame::new(FrameKind::Label, format!("[task: {name}]")));
        let missing = (self.header.is_cut != 0).then(|| label("…"));
        let steps = self.tasks.iter().flat_map(move |task| {
            task.coroutines.iter().rev().map(Step::Coroutine).chain([label(&task.name)])
        });
        steps.chain(missing)
    }
}

fn spell(name: &Name) -> Option<String> {
    if name.number != 0 {
        return Some(format!("Task-{}", name.number));
    }
    let text = cpython::text(name.text.get(..name.length.into())?, name.width.into())?;
    Some(if name.is_cut == 0 { text } else { text + "…" })
}
