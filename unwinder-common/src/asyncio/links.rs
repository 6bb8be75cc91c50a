//! The pointers that tie loops, tasks, futures and coroutines together.
//!
//! Zero stands for no object. Every future on the way must belong to the loop of the one before,
//! which also tells it from any other kind of object.

use super::TaskLayout;
use crate::python::Layout;
use crate::python::code::Span;
use crate::{Memory, PAGE_SIZE, mix};

const HEAP_TYPE: u64 = 1 << 9;
const INT_TYPE: u64 = 1 << 24;
const STR_TYPE: u64 = 1 << 28;

/// Before 3.14, only a future's callbacks tell who waits for it. These are asyncio's own.
const GATHER: u64 = signature(b"gather.<locals>._done_callback");
const WAIT: u64 = signature(b"_wait.<locals>._on_completion");
const SHIELD: u64 = signature(b"shield.<locals>._inner_done_callback");
const WAIT_FOR: u64 = signature(b"_release_waiter");
const TASK_GROUP: u64 = signature(b"TaskGroup._on_task_done");
/// The place of `outer` in the closure of `gather`, and of `waiter` in that of `wait`.
const OUTER_CELL: u64 = 3;
/// The place of `_parent_task` among a task group's attributes.
const PARENT_ATTRIBUTE: u64 = 4;

/// A hash of a name's length and its two ends.
const fn signature(name: &[u8]) -> u64 {
    let (Some(start), Some(end)) = (name.first_chunk(), name.last_chunk()) else { return 0 };
    mix(mix(name.len() as u64, u64::from_ne_bytes(*start)), u64::from_ne_bytes(*end))
}

/// What goes on when a future is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    Task(u64),
    /// One that stands between, such as that of `gather`.
    Future(u64),
    Other,
}

pub struct Links<'a, M> {
    pub memory: &'a M,
    pub python: &'a Layout,
    pub at: &'a TaskLayout,
}

impl<M: Memory> Links<'_, M> {
    /// Zero if it cannot be read. A field of no object is not worth a fault.
    #[inline(never)]
    pub(super) fn field(&self, base: u64, offset: u32) -> u64 {
        if base < PAGE_SIZE { 0 } else { self.memory.field(base, offset).unwrap_or(0) }
    }

    fn item(&self, array: u64, offset: u32, index: u64) -> u64 {
        self.field(array.wrapping_add(index.wrapping_mul(8)), offset)
    }

    /// A field of an object that holds only pointers: a cell, a method, a partial or a wrapper.
    fn member(&self, object: u64, index: u64) -> u64 {
        self.item(object, self.python.object_type, index + 1)
    }

    fn type_of(&self, object: u64) -> u64 {
        self.field(object, self.python.object_type)
    }

    fn flags_of(&self, object: u64) -> u64 {
        self.field(self.type_of(object), self.at.type_flags)
    }

    pub fn loop_of(&self, future: u64) -> u64 {
        self.field(future, self.at.future_loop)
    }

    pub fn is_pending(&self, future: u64) -> bool {
        self.field(future, self.at.future_state) as u32 == 0
    }

    /// Whether a task that does not run could, as it awaits no future or one that is done.
    pub fn is_ready(&self, task: u64) -> bool {
        let future = self.field(task, self.at.task_awaits);
        future == 0 || (self.share_loop(task, future) && !self.is_pending(future))
    }

    #[inline(never)]
    fn share_loop(&self, future: u64, other: u64) -> bool {
        let own = self.loop_of(future);
        own != 0 && own == self.loop_of(other)
    }

    /// How many places may hold a task that a thread runs.
    pub fn running_slots(&self) -> u64 {
        match self.at.running_tasks {
            0 => 1,
            dict => self.field(self.field(dict, self.at.dict_keys), self.at.keys_count),
        }
    }

    /// Before 3.14, it may be another thread's.
    #[inline(never)]
    pub fn running_task(&self, thread_state: u64, slot: u64) -> u64 {
        if self.at.running_tasks == 0 {
            return self.field(thread_state, self.at.thread_task);
        }
        let keys = self.field(self.at.running_tasks, self.at.dict_keys);
        let indices = 1 << (self.field(keys, self.at.keys_index_bits) % 64);
        // A hash, a key and a value.
        let entry = keys.wrapping_add(indices).wrapping_add(slot.wrapping_mul(24));
        let task = self.item(entry, self.at.keys_indices, 2);
        let is_task = task != 0 && self.loop_of(task) == self.item(entry, self.at.keys_indices, 1);
        if is_task { task } else { 0 }
    }

    /// A task's outermost coroutine, if that has a Python frame.
    pub fn coroutine(&self, task: u64) -> u64 {
        self.generator(self.field(task, self.at.task_coroutine))
    }

    #[inline(never)]
    fn has_frame(&self, object: u64) -> bool {
        let (class, at) = (self.type_of(object), self.at);
        class == at.coroutine_type || class == at.generator_type || class == at.async_generator_type
    }

    /// The object, or the one for which it stands, as what `asend` and `__await__` return does.
    #[inline(never)]
    fn generator(&self, object: u64) -> u64 {
        if self.has_frame(object) {
            return object;
        }
        let inner = self.member(object, 0);
        if self.flags_of(object) & HEAP_TYPE == 0 && self.has_frame(inner) { inner } else { 0 }
    }

    pub fn frame_of(&self, generator: u64) -> u64 {
        generator.wrapping_add(self.at.generator_frame.into())
    }

    fn is_in_state(&self, generator: u64, state: u32) -> bool {
        generator != 0 && self.field(generator, self.at.generator_state) as u8 == state as u8
    }

    pub fn is_running(&self, generator: u64) -> bool {
        self.is_in_state(generator, self.at.state_running)
    }

    /// The coroutine that a suspended one awaits, which is the topmost object among its values.
    #[inline(never)]
    pub fn awaited(&self, generator: u64) -> u64 {
        if !self.is_in_state(generator, self.at.state_delegating) {
            return 0;
        }
        let frame = self.frame_of(generator);
        let end = match self.at.frame_stack {
            0 if !self.resumes_an_await(frame) => return 0,
            0 => {
                let count = u64::from(self.field(frame, self.at.frame_value_count) as u32);
                frame.wrapping_add(self.at.frame_values.into()).wrapping_add(count * 8)
            }
            offset => self.field(frame, offset),
        };
        // The low bits are a tag, and 3.15 keeps a number or a null above the object.
        let top = self.field(end.wrapping_sub(8), 0);
        let top = if top & 3 == 3 || top < 4 { self.field(end.wrapping_sub(16), 0) } else { top };
        self.generator(top & !3)
    }

    /// Before 3.13, only the argument of the `RESUME` that comes next tells `await` from `yield`.
    fn resumes_an_await(&self, frame: u64) -> bool {
        let instruction = self.field(frame, self.python.frame_instruction);
        self.at.resume_argument == 0 || self.field(instruction, self.at.resume_argument) as u8 >= 2
    }

    /// How many places may hold something that waits for `future`.
    #[inline(never)]
    pub fn waiter_slots(&self, future: u64) -> u64 {
        if self.at.future_awaited_by == 0 {
            let more = self.field(future, self.at.future_callbacks);
            return self.field(more, self.python.bytes_length).wrapping_add(1);
        }
        self.field(self.waiter_set(future), self.at.set_mask).wrapping_add(1)
    }

    fn waiter_set(&self, future: u64) -> u64 {
        let is_set = self.field(future, self.at.future_awaited_by_is_set) as u8 != 0;
        if is_set { self.field(future, self.at.future_awaited_by) } else { 0 }
    }

    #[inline(always)]
    pub fn waiter(&self, future: u64, slot: u64) -> Waiter {
        let (waiter, is_task) = if self.at.future_awaited_by == 0 {
            let callback = self.callback(future, slot);
            match self.task_behind(callback, future) {
                0 => (self.future_behind(callback), false),
                task => (task, true),
            }
        } else {
            let waiter = self.listed_waiter(future, slot);
            (waiter, self.field(waiter, self.at.future_is_task) as u8 == 1)
        };
        match (self.share_loop(future, waiter), is_task) {
            (true, true) => Waiter::Task(waiter),
            (true, false) => Waiter::Future(waiter),
            (false, _) => Waiter::Other,
        }
    }

    #[inline(never)]
    fn listed_waiter(&self, future: u64, slot: u64) -> u64 {
        match self.waiter_set(future) {
            0 => self.field(future, self.at.future_awaited_by),
            // A key and its hash.
            set => self.item(self.field(set, self.at.set_table), 0, slot.wrapping_mul(2)),
        }
    }

    /// The first has a field, and the rest are in a list, each paired with its context.
    #[inline(never)]
    fn callback(&self, future: u64, slot: u64) -> u64 {
        if slot == 0 {
            return self.field(future, self.at.future_callback);
        }
        let pairs = self.field(self.field(future, self.at.future_callbacks), self.at.list_items);
        self.field(self.item(pairs, 0, slot - 1), self.at.tuple_items)
    }

    /// The task that the callback wakes, or whose group it tells.
    #[inline(never)]
    fn task_behind(&self, callback: u64, future: u64) -> u64 {
        let class = self.type_of(callback);
        if class == self.at.builtin_type {
            let task = self.field(callback, self.at.builtin_self);
            return if self.field(task, self.at.task_awaits) == future { task } else { 0 };
        }
        if class != self.at.method_type || self.signature(self.member(callback, 0)) != TASK_GROUP {
            return 0;
        }
        self.item(self.attributes(self.member(callback, 1)), self.at.values_items, PARENT_ATTRIBUTE)
    }

    /// The future that the callback completes.
    #[inline(never)]
    fn future_behind(&self, callback: u64) -> u64 {
        if self.type_of(callback) == self.at.partial_type {
            let is_known = self.signature(self.member(callback, 0)) == WAIT_FOR;
            let first_argument = self.field(self.member(callback, 1), self.at.tuple_items);
            return if is_known { first_argument } else { 0 };
        }
        let cell = match self.signature(callback) {
            GATHER | WAIT => OUTER_CELL,
            SHIELD => 0,
            _ => return 0,
        };
        let closure = self.field(callback, self.at.function_closure);
        self.member(self.item(closure, self.at.tuple_items, cell), 0)
    }

    /// That of a function's qualified name.
    #[inline(never)]
    fn signature(&self, function: u64) -> u64 {
        if self.type_of(function) != self.at.function_type {
            return 0;
        }
        let name = self.field(function, self.at.function_name);
        let (length, text) =
            (self.field(name, self.python.string_length), self.python.string_ascii_data);
        let end = self.field(name.wrapping_add(length).wrapping_sub(8), text);
        mix(mix(length, self.field(name, text)), end)
    }

    /// The values of an instance whose class keeps their keys.
    #[inline(never)]
    fn attributes(&self, object: u64) -> u64 {
        let before = |offset: i32| self.field(object.wrapping_add_signed(offset.into()), 0);
        match before(self.at.managed_dict) {
            0 if self.at.managed_values != 0 => before(self.at.managed_values),
            0 => object.wrapping_add(self.field(self.type_of(object), self.at.type_size)),
            tagged if tagged & 1 == 1 => tagged.wrapping_add(1),
            dict => self.field(dict, self.at.dict_values),
        }
    }

    /// From 3.12 on, a default name is kept as its number until someone asks for it.
    #[inline(never)]
    pub(super) fn number_of(&self, task: u64) -> u32 {
        let name = self.field(task, self.at.task_name);
        if self.flags_of(name) & INT_TYPE == 0 {
            return 0;
        }
        let digits = self.field(name, self.at.long_size) >> (self.at.long_size_shift % 64);
        if digits == 1 { self.field(name, self.at.long_digits) as u32 } else { u32::MAX }
    }

    #[inline(always)]
    pub(super) fn text_of(&self, task: u64) -> Option<Span> {
        let name = self.field(task, self.at.task_name);
        (self.flags_of(name) & STR_TYPE != 0).then_some(())?;
        let state = self.field(name, self.python.string_state) as u32;
        let characters = self.field(name, self.python.string_length);
        Span::of_string(self.memory, self.python, name, state, characters).ok()
    }
}
