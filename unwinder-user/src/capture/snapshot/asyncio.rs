//! asyncio's tasks, from the offsets that its C module publishes from 3.14 on.

use rustc_hash::{FxHashMap, FxHashSet};
use unwinder_common::python::Entry;
use unwinder_common::python::code::UNREADABLE;

use super::objects::Objects;
use super::runtime::Runtime;
use crate::capture::space::Code as Mapped;
use crate::capture::target::Interpreter;
use crate::cpython::Code;
use crate::profile::Frame;

const MOST_TASKS: usize = 200_000;
const LONGEST_CHAIN: usize = 2048;
const MOST_FRAMES: usize = 2_000_000;
const ATTEMPTS: usize = 3;

#[derive(Debug)]
pub struct Task {
    /// Its address, which is its `id()`.
    pub id: u64,
    pub name: String,
    pub is_running: bool,
    /// Outermost first. Of a running task only that one: the rest are on its thread's stack.
    pub coroutines: Vec<Frame>,
    /// The ids of the tasks that wait for it.
    pub awaited_by: Vec<u64>,
}

/// The tasks of one thread, oldest first.
#[derive(Debug, Default)]
pub struct Tasks {
    pub list: Vec<Task>,
    /// Some are missing: they kept changing, or were too many.
    pub is_cut: bool,
}

/// The words of `Py_AsyncioModuleDebugOffsets`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Published {
    task_size: u64,
    task_name: u64,
    task_awaited_by: u64,
    task_is_task: u64,
    task_awaited_by_is_set: u64,
    task_coroutine: u64,
    task_node: u64,
    interpreter: [u64; 2],
    thread_size: u64,
    thread_running: [u64; 2],
    thread_tasks: u64,
}

impl Published {
    pub fn in_code(code: &Mapped) -> Option<Self> {
        let Mapped::File { binary, .. } = code else { return None };
        let section = binary.elf.section(".AsyncioDebug");
        let section = section.filter(|section| section.size == size_of::<Self>() as u64)?;
        bytemuck::try_pod_read_unaligned(&binary.elf.section_data(section).ok()?).ok()
    }
}

pub struct TaskReader<'a> {
    runtime: &'a Runtime,
    objects: &'a Objects,
    python: &'a Interpreter,
    at: Published,
    codes: FxHashMap<u64, Option<Code>>,
    frames_read: usize,
}

impl<'a> TaskReader<'a> {
    pub fn new(runtime: &'a Runtime, python: &'a Interpreter, at: Published) -> Self {
        let (objects, codes) = (&runtime.objects, FxHashMap::default());
        Self { runtime, objects, python, at, codes, frames_read: 0 }
    }

    pub fn of_thread(&mut self, thread_pointer: u64) -> Tasks {
        let mut tasks = Tasks::default();
        for state in self.runtime.states.get(&thread_pointer).into_iter().flatten() {
            let head = state.wrapping_add(self.at.thread_tasks);
            let mut nodes = Vec::new();
            tasks.is_cut |= !(0..ATTEMPTS).any(|_| self.follow(head, &mut nodes).is_some());
            for node in nodes {
                match self.task(node.wrapping_sub(self.at.task_node)) {
                    Some(task) => tasks.list.push(task),
                    None => tasks.is_cut = true,
                }
            }
        }
        tasks
    }

    /// `None` if the ring does not close, as when it changes while it is read.
    fn follow(&self, head: u64, nodes: &mut Vec<u64>) -> Option<()> {
        nodes.clear();
        let mut last = head;
        while nodes.len() < MOST_TASKS {
            let next = self.objects.field(last, "node_next")?;
            if next == head {
                return Some(());
            }
            (self.objects.field(next, "node_previous")? == last).then(|| nodes.push(next))?;
            last = next;
        }
        None
    }

    fn task(&mut self, id: u64) -> Option<Task> {
        let (objects, at) = (self.objects, self.at);
        (self.frames_read < MOST_FRAMES && objects.word(id, at.task_is_task)? as u8 == 1)
            .then_some(())?;
        // A default name is kept as its number until someone asks for it.
        let name = objects.word(id, at.task_name)?;
        let name =
            objects.integer(name).map(|n| format!("Task-{n}")).or_else(|| objects.string(name))?;
        let outermost = objects.word(id, at.task_coroutine).and_then(|it| self.generator(it));
        let mut seen = FxHashSet::default();
        let chain: Vec<_> = std::iter::successors(outermost, |outer| self.awaited(*outer))
            .take_while(|generator| seen.len() < LONGEST_CHAIN && seen.insert(*generator))
            .collect();
        self.frames_read += chain.len() + 1;
        let frame = |generator| self.frame(generator).unwrap_or_else(Code::unknown_frame);
        let coroutines = chain.into_iter().map(frame).collect();
        let is_running = outermost.is_some_and(|it| self.is_in_state(it, "state_running"));
        let awaited_by = self.awaited_by(id).unwrap_or_default();
        self.frames_read += awaited_by.len();
        Some(Task { id, name, is_running, coroutines, awaited_by })
    }

    fn awaited_by(&self, task: u64) -> Option<Vec<u64>> {
        let objects = self.objects;
        let waiters = objects.word(task, self.at.task_awaited_by).filter(|it| *it != 0)?;
        if objects.word(task, self.at.task_awaited_by_is_set)? as u8 == 0 {
            return Some(vec![waiters]);
        }
        let mask = objects.field(waiters, "set_mask").filter(|_| objects.is(waiters, "set"))?;
        let slots = mask.min(MOST_TASKS as u64 * 4) + 1;
        let table = objects.words(objects.field(waiters, "set_table")?, slots * 2)?;
        // A slot holds a key and its hash, which is -1 once the key has been removed.
        let is_used = |slot: &&[u64]| slot[0] != 0 && slot[1] != u64::MAX;
        Some(table.chunks(2).filter(is_used).map(|slot| slot[0]).collect())
    }

    /// The object if it has a frame, or the one for which it stands.
    fn generator(&self, object: u64) -> Option<u64> {
        let is_any =
            |object, names: &[&'static str]| names.iter().any(|it| self.objects.is(object, it));
        let has_frame = |it: &u64| is_any(*it, &["coroutine", "generator", "async_generator"]);
        Some(object).filter(has_frame).or_else(|| {
            let wrappers = ["coroutine_wrapper", "async_generator_asend", "async_generator_athrow"];
            let first_field = u64::from(self.objects.layout.object_type) + 8;
            is_any(object, &wrappers)
                .then(|| self.objects.word(object, first_field))?
                .filter(has_frame)
        })
    }

    fn is_in_state(&self, generator: u64, state: &str) -> bool {
        let own = self.objects.field(generator, "generator_state");
        own.zip(self.objects.offsets.get(state)).is_some_and(|(own, it)| own as u8 == it as u8)
    }

    fn frame_of(&self, generator: u64) -> Option<u64> {
        Some(generator.wrapping_add(self.objects.offsets.get("generator_frame")?))
    }

    /// What a suspended frame awaits is the topmost object on its stack of values.
    fn awaited(&self, generator: u64) -> Option<u64> {
        let frame = self.frame_of(generator)?;
        self.is_in_state(generator, "state_delegating").then_some(())?;
        let top = self.objects.field(frame, "frame_stack")?;
        let slots = self.objects.words(top.wrapping_sub(16), 2)?;
        let is_object = |slot: &u64| slot & 3 != 3 && slot & !3 != 0;
        self.generator(slots.into_iter().rfind(is_object)? & !3)
    }

    fn frame(&mut self, generator: u64) -> Option<Frame> {
        let (objects, python, frame) = (self.objects, self.python, self.frame_of(generator)?);
        let layout = &objects.layout;
        let address = objects.word(frame, layout.frame_code.into())? & !3;
        let copy = match layout.frame_bytecode_copy {
            0 => 0,
            offset => objects.word(frame, offset.into())? as u32,
        };
        let bytecode = match u64::from(copy) {
            0 => address.wrapping_add(layout.code_bytecode.into()),
            copy => objects
                .word(objects.word(address, layout.code_bytecode_copies.into())?, 8 + 8 * copy)?,
        };
        let offset = objects.word(frame, layout.frame_instruction.into())?.wrapping_sub(bytecode);
        let code = self.codes.entry(address).or_insert_with(|| {
            let interpreter = (layout, &python.runtime, python.minor);
            Code::from_process(&objects.memory, interpreter, address, UNREADABLE)
        });
        Some(code.as_ref()?.frame(offset.try_into().unwrap_or(Entry::NOWHERE)))
    }
}
