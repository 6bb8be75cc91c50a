//! Turns the addresses of a sample's two walks into the frames of one stack.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use unwinder_common::Stop;
use unwinder_common::native::NativeFrame;
use unwinder_common::python::code::UNREADABLE;
use unwinder_common::python::{Border, Entry};
use unwinder_common::record::{self, state};
use unwinder_common::rule::Method;
use unwinder_common::tables::ImageId;

use super::asyncio::{Chain, Step, Waiting};
use super::codes::SharedCodes;
use super::merge::{Native, Role, Root, Run, Stops, Walks};
use super::recorder::Recorder;
use super::space::{self, Mapping};
use super::tally::Spot;
use super::target::Target;
use crate::cfi;
use crate::cpython::Code;
use crate::profile::{Frame, FrameId, FrameKind, ThreadId};

const MOST_CACHED: usize = 1 << 16;

/// The ids that the recorder gave for recent addresses.
#[derive(Default)]
struct Caches {
    native: FxHashMap<(u32, u64), (FrameId, Role)>,
    /// `None` for a frame that is left out.
    python: FxHashMap<(ImageId, [u64; 2]), Option<FrameId>>,
    threads: FxHashMap<(ImageId, u32, [u8; 16]), ThreadId>,
    jit: Option<FrameId>,
    trampoline: Option<FrameId>,
}

fn cached<K: Hash + Eq, V: Copy>(
    cache: &mut FxHashMap<K, V>,
    key: K,
    make: impl FnOnce() -> V,
) -> V {
    if cache.len() >= MOST_CACHED {
        cache.clear();
    }
    *cache.entry(key).or_insert_with(make)
}

pub struct Resolver {
    pub recorder: Recorder,
    pub codes: SharedCodes,
    caches: Caches,
    walks: Walks,
    stack: Vec<FrameId>,
}

/// A sample whose native walk is finished. The frames are leaf first.
pub struct Walked<'a> {
    pub header: &'a record::Sample,
    pub python: &'a [Entry],
    pub python_stop: Stop,
    pub native: &'a [NativeFrame],
    pub native_stop: Stop,
    pub kernel: &'a [u64],
    pub tasks: Option<&'a Chain>,
}

impl Resolver {
    pub fn new(recorder: Recorder) -> Self {
        Self {
            recorder,
            codes: SharedCodes::default(),
            caches: Caches::default(),
            walks: Walks::default(),
            stack: Vec::new(),
        }
    }

    /// For when the recorder has made a profile.
    pub fn forget_ids(&mut self) {
        self.caches.threads.clear();
        if !self.recorder.has_kept_frame_ids() {
            self.caches = Caches::default();
        }
    }

    /// Counts the sample once.
    pub fn record(&mut self, target: &mut Target, sample: &Walked) -> Root {
        let Spot { location, root, .. } = self.locate(target, sample);
        self.recorder.add(location, sample.header.time, 1);
        root
    }

    pub fn locate(&mut self, target: &mut Target, sample: &Walked) -> Spot {
        let header = sample.header;
        let is_new_thread = is_new_thread(target, sample);
        let native = if is_new_thread { &sample.native[..1] } else { sample.native };
        self.resolve_native(target, native, header.time);
        self.resolve_python(target, header.image, sample.python, sample.tasks);
        // In the instant before the interpreter sets the current frame, it can point anywhere.
        let is_wild = |leaf: &Entry| {
            !leaf.is_marker()
                && leaf.fingerprint == UNREADABLE
                && python_frame(target, leaf, &mut self.codes) == Some(Code::unknown_frame())
        };
        let is_wild =
            sample.python_stop == Stop::Root && sample.python.first().is_some_and(is_wild);
        let python_stop = if is_wild { Stop::PythonUnreadable } else { sample.python_stop };
        let stops = Stops {
            native: if is_new_thread { Stop::Root } else { sample.native_stop },
            python: target.interpreter.as_ref().map(|_| python_stop),
        };
        self.stack.clear();
        let root = self.walks.merge(stops, &mut self.stack);
        match root {
            Root::Thread => {}
            Root::Greenlet => self
                .stack
                .insert(0, self.recorder.named(Frame::new(FrameKind::Label, "[greenlet]"))),
            Root::Incomplete(stop) => {
                self.stack.insert(0, self.recorder.named(Frame::incomplete(stop.name())))
            }
        }
        // All but the leaf are return addresses, which can lie just past their function.
        let kernel = sample.kernel.iter().enumerate().rev();
        self.stack.extend(kernel.map(|(depth, address)| {
            self.recorder.kernel(address.wrapping_sub(u64::from(depth > 0)))
        }));
        let thread = self.thread(target, header);
        let leaf = self.walks.python.first().filter(|_| header.state & state::HOLDS_GIL != 0);
        let holder = leaf.and_then(|leaf| self.recorder.name_of(*leaf));
        Spot {
            location: self.recorder.locate(&self.stack, thread),
            root,
            image: header.image,
            state: header.state,
            holder,
        }
    }

    /// A suspended task is on no thread's stack, so its own begins at its outermost awaiter.
    pub fn locate_task(&mut self, target: &mut Target, task: &Waiting) -> Spot {
        let image = task.header.image;
        self.walks.python.clear();
        self.walks.python.extend(task.is_ready.then(|| self.recorder.named(Frame::runnable())));
        self.resolve_tasks(target, image, &task.chain);
        self.walks.python.reverse();
        let thread = self.thread(target, &task.header);
        let location = self.recorder.locate(&self.walks.python, thread);
        Spot { location, root: Root::Thread, image, state: 0, holder: None }
    }

    fn thread(&mut self, target: &mut Target, header: &record::Sample) -> ThreadId {
        let thread = cached(
            &mut self.caches.threads,
            (header.image, header.tid, header.thread_name),
            || {
                let name = header.thread_name.split(|byte| *byte == 0).next().unwrap_or_default();
                let name = target.thread_name(header.tid, &String::from_utf8_lossy(name));
                self.recorder.thread(target.description(), header.tid, &name)
            },
        );
        if target.thread_names.may_yet_learn(header.tid) {
            self.caches.threads.remove(&(header.image, header.tid, header.thread_name));
        }
        thread
    }

    fn resolve_native(&mut self, target: &mut Target, frames: &[NativeFrame], time: u64) {
        self.walks.native.clear();
        for native in frames {
            let mut labelled = |known: &mut Option<FrameId>, kind, name| {
                (
                    *known.get_or_insert_with(|| self.recorder.named(Frame::new(kind, name))),
                    Role::Other,
                )
            };
            let key = (target.space.id(), native.instruction);
            let (frame, role) = match native.method() {
                Method::JitRecovery | Method::JitFramePointer => {
                    labelled(&mut self.caches.jit, FrameKind::Jit, "[jit]")
                }
                Method::TrampolineJitdump | Method::TrampolineTemplate => {
                    labelled(&mut self.caches.trampoline, FrameKind::Trampoline, "[trampoline]")
                }
                _ => match self.caches.native.get(&key) {
                    Some(known) => *known,
                    None => self.resolve_address(target, native.instruction, time),
                },
            };
            self.walks.native.push(Native { frame, role, stack_pointer: native.stack_pointer() });
        }
    }

    fn resolve_address(&mut self, target: &mut Target, address: u64, time: u64) -> (FrameId, Role) {
        let (binary, bias) = match target.space.get(address) {
            Some((_, Mapping { code: space::Code::File { binary, bias }, .. })) => (binary, *bias),
            // Its name may yet appear, so it is not cached.
            Some((_, Mapping { code: space::Code::Generated { .. }, .. })) => {
                if target.generated.named(address).is_none() {
                    target.generated.read_more(target.pid, &target.memory, time);
                }
                let name = target
                    .generated
                    .named(address)
                    .map_or("[anon]".into(), |code| code.name.clone());
                return (self.recorder.named(Frame::new(FrameKind::Generated, name)), Role::Other);
            }
            _ => {
                return (
                    self.recorder.named(Frame::new(FrameKind::Native, "[unknown]")),
                    Role::Other,
                );
            }
        };
        let in_file = address.wrapping_sub(bias);
        let role = match &binary.python.build {
            Some(build) if build.eval.iter().any(|part| part.contains(&in_file)) => Role::Eval,
            Some(_) => Role::Interpreter,
            None if binary.switches_greenlets() && binary.starts_greenlets_at(in_file) => {
                Role::GreenletStart
            }
            None if binary.switches_greenlets() => Role::Greenlet,
            None if binary.is_c_library() => Role::CLibrary,
            None => Role::Other,
        };
        cached(&mut self.caches.native, (target.space.id(), address), || {
            (self.recorder.native(binary, in_file), role)
        })
    }

    fn resolve_python(
        &mut self,
        target: &mut Target,
        image: ImageId,
        entries: &[Entry],
        tasks: Option<&Chain>,
    ) {
        self.walks.python.clear();
        self.walks.runs.clear();
        let task_start = tasks.and_then(|tasks| tasks.place_in(entries));
        let has_markers =
            target.interpreter.as_ref().is_none_or(|python| python.layout.border != Border::None);
        let mut start = 0;
        let mut end_run = |walks: &mut Walks, marker| {
            walks.runs.push(Run {
                marker,
                frames: std::mem::replace(&mut start, walks.python.len())..walks.python.len(),
            });
        };
        for (index, entry) in entries.iter().enumerate() {
            if entry.is_marker() {
                end_run(&mut self.walks, Some(entry.address));
                continue;
            }
            self.resolve_entry(target, image, entry);
            if let Some(tasks) = tasks.filter(|_| task_start == Some(index)) {
                self.resolve_tasks(target, image, tasks);
            }
            if !has_markers {
                end_run(&mut self.walks, None);
            }
        }
        if has_markers && entries.last().is_some_and(|last| !last.is_marker()) {
            end_run(&mut self.walks, None);
        }
    }

    fn resolve_tasks(&mut self, target: &mut Target, image: ImageId, tasks: &Chain) {
        for step in tasks.steps() {
            match step {
                Step::Task(label) => self.walks.python.push(self.recorder.named(label)),
                Step::Coroutine(entry) => self.resolve_entry(target, image, entry),
            }
        }
    }

    fn resolve_entry(&mut self, target: &mut Target, image: ImageId, entry: &Entry) {
        let Self { walks, caches, recorder, codes, .. } = self;
        let mut resolve = || python_frame(target, entry, codes).map(|frame| recorder.named(frame));
        walks.python.extend(match entry.fingerprint {
            UNREADABLE => resolve(),
            _ => cached(&mut caches.python, (image, bytemuck::cast(*entry)), resolve),
        });
    }
}

/// A new thread begins in the middle of `clone`, on a stack that is untouched or holds no return address.
fn is_new_thread(target: &Target, sample: &Walked) -> bool {
    const LOOK_BACK: u64 = 64;
    // Its link register, where there is one, still leads to its parent's caller.
    let most = 1 + usize::from(cfg!(target_arch = "aarch64"));
    let is_stuck = matches!(sample.native_stop, Stop::BadReturnAddress | Stop::StackUnreadable);
    if !is_stuck || !(1..=most).contains(&sample.native.len()) {
        return false;
    }
    let leaf = sample.native[0].instruction;
    let Some((_, Mapping { code: space::Code::File { binary, bias }, .. })) =
        target.space.get(leaf)
    else {
        return false;
    };
    let before = binary.elf.read(leaf.wrapping_sub(*bias).wrapping_sub(LOOK_BACK), LOOK_BACK);
    before.is_ok_and(|code| cfi::follows_clone(&code))
}

pub fn python_frame(target: &mut Target, entry: &Entry, shared: &mut SharedCodes) -> Option<Frame> {
    let code = target.codes.get(entry.address, entry.fingerprint).cloned().or_else(|| {
        let python = target.interpreter.as_ref()?;
        let interpreter = (&python.layout, &python.runtime, python.minor);
        let code = shared.share(Code::from_process(
            &target.memory,
            interpreter,
            entry.address,
            entry.fingerprint,
        )?);
        if entry.fingerprint != UNREADABLE {
            target.codes.insert(entry.address, entry.fingerprint, code.clone());
        }
        Some(code)
    });
    match code {
        Some(code) if code.is_constructor_shim() => None,
        Some(code) => Some(code.frame(entry.instruction)),
        None => Some(Code::unknown_frame()),
    }
}
