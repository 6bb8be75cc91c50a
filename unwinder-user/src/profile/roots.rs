//! Judges whether another tool's stacks reached their root, since its files do not say.

use rustc_hash::FxHashMap;

use super::{Frame, FrameId, FrameKind, Profile, Sample, StackId, Stacks};

/// Where a process or thread begins. A walk by frame pointer ends a little short of `_start`, and
/// stackcollapse-perf puts the command's name first, so a few frames may come before one of these.
#[rustfmt::skip]
const ENTRIES: &[&str] = &[
    "_start", "_dl_start", "_dl_start_user", "__libc_start_main", "__libc_start_main_impl",
    "__libc_start_call_main", "main", "Py_BytesMain", "clone", "__clone", "clone3", "__clone3",
    "__GI___clone", "__GI___clone3", "thread_start", "start_thread", "pythread_wrapper",
];
const FRAMES_BEFORE_ENTRY: usize = 4;

fn is_entry(frame: &Frame) -> bool {
    frame.kind == FrameKind::Native && ENTRIES.contains(&&*frame.name)
}

/// An address that lies in no file.
pub fn is_astray(frame: &Frame) -> bool {
    &*frame.name == "[unknown]" && frame.module_name().is_empty()
}

impl Profile {
    /// Whether the stacks are a native unwinder's. A view that hides their roots says nothing of
    /// how far they reached.
    pub fn shows_native_roots(&self) -> bool {
        self.frames.iter().any(|it| is_astray(it) || (is_entry(it) && &*it.name != "main"))
    }

    /// Gives the root `[incomplete: perf]` to each stack that begins at no known entry point.
    pub fn with_short_stacks_marked(mut self) -> Profile {
        let marker = FrameId(self.frames.len() as u32);
        self.frames.push(Frame::incomplete("perf"));
        let mut stacks = Stacks::default();
        let mut marked = FxHashMap::<StackId, StackId>::default();
        for stack in self.stack_counts().into_keys() {
            let frames = self.stacks.root_first(stack);
            let root = (!self.reaches_root(&frames)).then_some(marker);
            marked.insert(stack, stacks.intern(root.into_iter().chain(frames)));
        }
        let mark = |sample: &Sample| Sample { stack: marked[&sample.stack], ..*sample };
        Profile { samples: self.samples.iter().map(mark).collect(), stacks, ..self }
    }

    /// A stack that is marked already needs no second mark.
    fn reaches_root(&self, root_first: &[FrameId]) -> bool {
        let frames = || root_first.iter().map(|id| self.frame(*id));
        let settled = |frame: &Frame| is_entry(frame) || frame.kind == FrameKind::Incomplete;
        let kernel_only = root_first.len() > 1 && frames().all(|it| it.kind == FrameKind::Kernel);
        kernel_only || frames().take(FRAMES_BEFORE_ENTRY + 1).any(settled)
    }
}
