//! Views: the same samples with some frames hidden and some roots added.

use rustc_hash::FxHashMap;

use super::plumbing::{self, Role};
use super::{Frame, FrameId, FrameKind, Profile, ProfileBuilder, Sample, StackId, ThreadId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum View {
    /// Python, native and kernel frames, without the interpreter's call plumbing
    #[default]
    Mixed,
    /// Nothing hidden
    All,
    /// Python frames only
    Python,
    /// No Python frames, as perf sees it
    Native,
}

impl View {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mixed => "mixed",
            Self::All => "all",
            Self::Python => "python",
            Self::Native => "native",
        }
    }

    /// Stands for a stack of which this view shows nothing.
    fn placeholder(self) -> Frame {
        let name = match self {
            Self::Mixed => "[interpreter]",
            Self::All => "[no stack]",
            Self::Python => "[no Python frame]",
            Self::Native => "[no native frame]",
        };
        Frame::new(FrameKind::Label, name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ViewOptions {
    pub frames: View,
    pub by_process: bool,
    pub by_thread: bool,
    /// One frame a line, rather than one a function.
    pub lines: bool,
}

impl ViewOptions {
    pub const fn of(frames: View) -> Self {
        Self { frames, by_process: false, by_thread: false, lines: true }
    }
}

impl Default for ViewOptions {
    fn default() -> Self {
        Self::of(View::Mixed)
    }
}

impl Profile {
    /// The same samples and threads, in the same order, with their stacks as `options` shows them.
    pub fn view(&self, options: &ViewOptions) -> Profile {
        let mut viewer = Viewer {
            source: self,
            options,
            roles: self.frames.iter().map(Role::of).collect(),
            shown: vec![None; self.frames.len()],
            last_path: Vec::new(),
            builder: ProfileBuilder::default(),
        };
        let by_owner = options.by_process || options.by_thread;
        let mut stacks = FxHashMap::default();
        let samples = (self.samples.iter())
            .map(|sample| {
                let owner = by_owner.then_some(sample.thread);
                let stack = stacks.entry((owner, sample.stack));
                Sample {
                    stack: *stack.or_insert_with(|| viewer.stack(owner, sample.stack)),
                    ..*sample
                }
            })
            .collect();
        let (threads, sources) = (self.threads.clone(), self.sources.clone());
        Profile {
            threads,
            samples,
            sources,
            notes: self.notes.clone(),
            ..viewer.builder.finish(self.header.clone())
        }
    }
}

struct Viewer<'a> {
    source: &'a Profile,
    options: &'a ViewOptions,
    roles: Vec<Role>,
    /// The view's frame for each of the source's.
    shown: Vec<Option<FrameId>>,
    /// The last stack's steps, which the next one mostly shares: callers, source frame, result.
    last_path: Vec<(StackId, FrameId, StackId)>,
    builder: ProfileBuilder,
}

impl Viewer<'_> {
    fn stack(&mut self, owner: Option<ThreadId>, stack: StackId) -> StackId {
        let root = owner.map_or(StackId::EMPTY, |thread| self.root(thread));
        let frames = self.source.stacks.root_first(stack);
        let is_code = |id: &FrameId| self.source.frame(*id).kind.is_code();
        let (has_code, is_empty) = (frames.iter().any(is_code), frames.is_empty());
        let visible = self.visible(frames);
        let emptied = has_code && !visible.iter().any(is_code);
        let mut shown = root;
        for (depth, id) in visible.into_iter().enumerate() {
            if self.last_path.get(depth).is_none_or(|last| (last.0, last.1) != (shown, id)) {
                let step = (shown, id, self.push_shown(shown, id));
                self.last_path.truncate(depth);
                self.last_path.push(step);
            }
            shown = self.last_path[depth].2;
        }
        match (emptied, is_empty) {
            (true, _) => self.push(shown, self.options.frames.placeholder()),
            (_, true) => self.push(shown, View::All.placeholder()),
            _ => shown,
        }
    }

    fn push_shown(&mut self, callers: StackId, id: FrameId) -> StackId {
        let frame = self.source.frame(id);
        let shown = *self.shown[id.0 as usize].get_or_insert_with(|| {
            self.builder.frame(if self.options.lines { frame.clone() } else { frame.function() })
        });
        self.builder.stacks.push(callers, shown)
    }

    fn root(&mut self, thread: ThreadId) -> StackId {
        let thread = self.source.thread(thread);
        let mut root = StackId::EMPTY;
        if self.options.by_process {
            root =
                self.push(root, owner_label("process", &thread.process.name, thread.process.pid));
        }
        if self.options.by_thread {
            root = self.push(root, owner_label("thread", &thread.name, thread.tid));
        }
        root
    }

    fn push(&mut self, callers: StackId, frame: Frame) -> StackId {
        let frame = self.builder.frame(frame);
        self.builder.stacks.push(callers, frame)
    }

    fn visible(&self, mut stack: Vec<FrameId>) -> Vec<FrameId> {
        let kind = |id: &FrameId| self.source.frame(*id).kind;
        match self.options.frames {
            View::Mixed => self.remove_plumbing(&mut stack),
            View::All => {}
            View::Python => stack.retain(|id| kind(id) == FrameKind::Python || !kind(id).is_code()),
            View::Native => stack.retain(|id| kind(id) != FrameKind::Python),
        }
        stack
    }

    fn remove_plumbing(&self, stack: &mut Vec<FrameId>) {
        let role = |id: &FrameId| self.roles[id.0 as usize];
        let first = stack.iter().position(|id| role(id) == Role::Python).unwrap_or(0);
        let last = stack.iter().rposition(|id| role(id) == Role::Python).unwrap_or(0);
        let before: Vec<_> = stack[..first].iter().map(|id| self.source.frame(*id)).collect();
        let start_up = plumbing::start_up(&before);
        let is_shown = |depth: usize, id: &FrameId| match role(id) {
            Role::Plumbing => false,
            Role::Unnamed => depth >= last,
            Role::Python | Role::Work => start_up.get(depth) != Some(&true),
        };
        let mut depths = 0..;
        stack.retain(|id| depths.next().is_some_and(|depth| is_shown(depth, id)));
    }
}

fn owner_label(what: &str, name: &str, id: u32) -> Frame {
    let name = match (name, id) {
        ("", 0) => format!("[{what}: unknown]"),
        (name, 0) => format!("[{what}: {name}]"),
        ("", id) => format!("[{what}: {id}]"),
        (name, id) => format!("[{what}: {name} {id}]"),
    };
    Frame::new(FrameKind::Label, name)
}
