//! Finds asyncio's C module in a process, and works out its layout.

use unwinder_common::Memory;
use unwinder_common::asyncio::{Links, TaskLayout};
use unwinder_common::python::Layout;

use crate::capture::runtime::Runtime;
use crate::capture::space::Space;
use crate::cpython::{Objects, Offsets};

/// Where the tasks are listed.
pub(super) enum Registry {
    /// From 3.14 on, each thread's state has a ring that goes through them.
    Rings { thread_tasks: u64, task_node: u64 },
    /// Before that, one `set` has a weak reference to each.
    WeakSet(u64),
}

pub struct Asyncio {
    pub at: TaskLayout,
    pub(super) python: Layout,
    pub(super) task_type: u64,
    pub(super) registry: Registry,
    /// Zero where a thread's running loop is in its dictionary.
    pub(super) thread_loop: u64,
}

/// The words of `Py_AsyncioModuleDebugOffsets`, from 3.14 on.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Published {
    task_size: u64,
    task_name: u64,
    task_awaited_by: u64,
    task_is_task: u64,
    task_awaited_by_is_set: u64,
    task_coroutine: u64,
    task_node: u64,
    interpreter: [u64; 2],
    thread_size: u64,
    thread_loop: u64,
    thread_task: u64,
    thread_tasks: u64,
}

impl Published {
    fn in_space(space: &Space) -> Option<Self> {
        space.binaries().find_map(|binary| {
            let section = binary.elf.section(".AsyncioDebug");
            let section = section.filter(|section| section.size == size_of::<Self>() as u64)?;
            bytemuck::try_pod_read_unaligned(&binary.elf.section_data(section).ok()?).ok()
        })
    }

    /// The state lies just before `is_task`, and the awaited future just before the coroutine.
    fn complete(&self, at: TaskLayout) -> TaskLayout {
        TaskLayout {
            thread_task: self.thread_task as u32,
            future_awaited_by: self.task_awaited_by as u32,
            future_awaited_by_is_set: self.task_awaited_by_is_set as u32,
            future_is_task: self.task_is_task as u32,
            future_state: self.task_is_task.wrapping_sub(4) as u32,
            task_awaits: self.task_coroutine.wrapping_sub(8) as u32,
            task_coroutine: self.task_coroutine as u32,
            task_name: self.task_name as u32,
            ..at
        }
    }
}

impl Asyncio {
    /// `None` until the main interpreter has imported it, and for a version before 3.11.
    pub fn find(runtime: &Runtime, space: &Space) -> Option<Self> {
        let (objects, offsets) = (&runtime.objects, &runtime.objects.offsets);
        offsets.get("future_loop")?;
        let modules = objects.items(runtime.modules(*runtime.interpreters.last()?)?)?;
        let module = objects.find(&modules, "_asyncio")?;
        let task_type = objects.attribute(module, "Task")?;
        let mut at = with_types(objects, &modules, from_table(offsets))?;
        let (registry, thread_loop) = match offsets.get("task_size") {
            // No header describes these versions' tasks, so a build that differs is left alone.
            Some(size) => {
                (objects.field(task_type, "type_size")? == size).then_some(())?;
                at.running_tasks = objects.attribute(module, "_current_tasks")?;
                let names = ["_scheduled_tasks", "_all_tasks"];
                let tasks = names.iter().find_map(|name| objects.attribute(module, name))?;
                let registry = Registry::WeakSet(objects.attribute(tasks, "data")?);
                (registry, offsets.get("thread_loop").unwrap_or(0))
            }
            None => {
                let published = Published::in_space(space)?;
                at = published.complete(at);
                let Published { thread_tasks, task_node, thread_loop, .. } = published;
                (Registry::Rings { thread_tasks, task_node }, thread_loop)
            }
        };
        Some(Self { at, python: objects.layout, task_type, registry, thread_loop })
    }

    pub fn links<'a, M: Memory>(&'a self, memory: &'a M) -> Links<'a, M> {
        Links { memory, python: &self.python, at: &self.at }
    }
}

fn with_types(objects: &Objects, modules: &[(u64, u64)], at: TaskLayout) -> Option<TaskLayout> {
    let types = objects.attributes(objects.find(modules, "types")?)?;
    Some(TaskLayout {
        coroutine_type: objects.find(&types, "CoroutineType")?,
        generator_type: objects.find(&types, "GeneratorType")?,
        async_generator_type: objects.find(&types, "AsyncGeneratorType")?,
        function_type: objects.find(&types, "FunctionType")?,
        method_type: objects.find(&types, "MethodType")?,
        builtin_type: objects.find(&types, "BuiltinFunctionType")?,
        partial_type: objects.attribute(objects.find(modules, "functools")?, "partial")?,
        ..at
    })
}

fn from_table(offsets: &Offsets) -> TaskLayout {
    macro_rules! named_alike {
        ($($field:ident)*) => {
            TaskLayout {
                $($field: offsets.get(stringify!($field)).unwrap_or(0) as _,)*
                ..bytemuck::Zeroable::zeroed()
            }
        };
    }
    named_alike!(
        future_loop future_callback future_callbacks future_state
        task_awaits task_coroutine task_name
        generator_frame generator_state state_running state_delegating
        frame_stack frame_value_count frame_values resume_argument
        function_name function_closure builtin_self tuple_items list_items set_mask set_table
        dict_keys dict_values keys_count keys_index_bits keys_indices values_items
        type_flags type_size managed_dict managed_values long_size long_size_shift long_digits
    )
}
