//! What a profile holds. Every frame is kept, so each view can be made without recording again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{StackId, Stacks};

pub type Text = Arc<str>;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub header: Header,
    pub frames: Vec<Frame>,
    pub stacks: Stacks,
    pub threads: Vec<Thread>,
    /// In order of time.
    pub samples: Vec<Sample>,
    /// The text of source files, by [`Frame::file`].
    pub sources: BTreeMap<Text, Text>,
    /// What else the recording found, as labels and values for people.
    pub notes: Vec<(Text, Text)>,
}

impl Profile {
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    pub fn sample_count(&self) -> u64 {
        self.samples.iter().map(|sample| sample.count).sum()
    }

    /// The number of samples whose stack reached its root.
    pub fn complete_count(&self) -> u64 {
        let mut is_whole = vec![true];
        for (callers, leaf) in self.stacks.nodes() {
            let is_marker = self.frame(leaf).kind == FrameKind::Incomplete;
            is_whole.push(is_whole[callers.0 as usize] && !is_marker);
        }
        let whole = self.samples.iter().filter(|sample| is_whole[sample.stack.0 as usize]);
        whole.map(|sample| sample.count).sum()
    }

    pub fn is_complete(&self, stack: StackId) -> bool {
        self.stacks.leaf_first(stack).all(|id| self.frame(id).kind != FrameKind::Incomplete)
    }

    /// Each sampled stack with its count over all threads and times.
    pub fn stack_counts(&self) -> BTreeMap<StackId, u64> {
        let mut counts = BTreeMap::new();
        for sample in &self.samples {
            *counts.entry(sample.stack).or_default() += sample.count;
        }
        counts
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// What was recorded, for people: a command line, `pid 12`, a cgroup.
    pub title: String,
    pub mode: Mode,
    /// The time that one sample stands for; zero where the source does not say.
    pub period: Duration,
    pub start: Option<SystemTime>,
    pub duration: Duration,
    /// Samples that were taken but never delivered.
    pub lost: u64,
}

/// What a sample counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    #[default]
    Cpu,
    Wall,
    OffCpu,
    Gil,
    GilWait,
}

impl Mode {
    pub const ALL: [Self; 5] = [Self::Cpu, Self::Wall, Self::OffCpu, Self::Gil, Self::GilWait];

    pub fn has_ticks(self) -> bool {
        self != Self::OffCpu
    }

    pub fn has_waits(self) -> bool {
        self != Self::Cpu
    }

    pub fn reads_gil(self) -> bool {
        matches!(self, Self::Wall | Self::Gil | Self::GilWait)
    }

    /// As on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::OffCpu => "off-cpu",
            Self::Gil => "gil",
            Self::GilWait => "gil-wait",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FrameId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FrameKind {
    Python,
    Native,
    Kernel,
    /// CPython's JIT code, named `[jit]`.
    Jit,
    /// A perf trampoline, named `[trampoline]`.
    Trampoline,
    /// Other generated code: its perf map or jitdump name, else `[anon]`.
    Generated,
    /// The root of a stack whose walk ended early, named `[incomplete: REASON]`.
    Incomplete,
    /// No code, but a place in the tree: `[greenlet]`, `[task: NAME]`, a process, a thread.
    Label,
}

impl FrameKind {
    pub const ALL: [Self; 8] = [
        Self::Python,
        Self::Native,
        Self::Kernel,
        Self::Jit,
        Self::Trampoline,
        Self::Generated,
        Self::Incomplete,
        Self::Label,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Jit => "jit",
            Self::Trampoline => "trampoline",
            Self::Generated => "generated",
            Self::Incomplete => "incomplete",
            Self::Label => "label",
        }
    }

    pub fn is_code(self) -> bool {
        !matches!(self, Self::Incomplete | Self::Label)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    /// Demangled, without compiler suffixes. A native function with no symbol is `0x1a2b0`.
    pub name: Text,
    /// The source file.
    pub file: Option<Text>,
    /// The line being run; zero if unknown.
    pub line: u32,
    /// The line on which the function starts; zero if unknown.
    pub first_line: u32,
    pub module: Option<Arc<Module>>,
    /// The address in `module`'s file; zero if unknown.
    pub address: u64,
    /// Whether the compiler inlined this function into the frame before it.
    pub inlined: bool,
}

impl Frame {
    pub fn new(kind: FrameKind, name: impl Into<Text>) -> Self {
        Self {
            kind,
            name: name.into(),
            file: None,
            line: 0,
            first_line: 0,
            module: None,
            address: 0,
            inlined: false,
        }
    }

    pub fn incomplete(reason: &str) -> Self {
        Self::new(FrameKind::Incomplete, format!("[incomplete: {reason}]"))
    }

    /// The leaf of a thread that waits only for a CPU, or of a task that waits only for its loop.
    pub fn runnable() -> Self {
        Self::new(FrameKind::Label, "[runnable]")
    }

    /// The frame that stands for this one's whole function.
    pub fn function(&self) -> Self {
        Self { line: 0, address: 0, ..self.clone() }
    }

    /// Whether this is a native function with no symbol.
    pub fn is_unnamed(&self) -> bool {
        self.kind == FrameKind::Native
            && (self.name.starts_with("0x") || &*self.name == "[unknown]")
    }

    pub fn is_eval_loop(&self) -> bool {
        self.kind == FrameKind::Native && self.name.starts_with("_PyEval_EvalFrameDefault")
    }

    pub fn is_in_interpreter(&self) -> bool {
        self.kind == FrameKind::Native && self.module.as_ref().is_some_and(|m| m.is_interpreter)
    }

    /// The last part of the module's path; empty if there is no module.
    pub fn module_name(&self) -> &str {
        self.module.as_ref().map_or("", |module| base_name(&module.path))
    }
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// An executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// As the target sees it.
    pub path: Text,
    /// In hexadecimal.
    pub build_id: Option<Text>,
    /// Whether this file holds CPython's eval loop.
    pub is_interpreter: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    pub process: Arc<Process>,
    pub tid: u32,
    pub name: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Process {
    /// As the profiler's pid namespace sees it; zero if unknown.
    pub pid: u32,
    pub name: Text,
    /// Keyed by the constants in [`label`], or by the user's own keys.
    pub labels: BTreeMap<Text, Text>,
}

/// The keys of [`Process::labels`] that a capture fills where it can.
pub mod label {
    pub const EXECUTABLE: &str = "executable";
    pub const CGROUP: &str = "cgroup";
    pub const CONTAINER: &str = "container";
    pub const POD: &str = "pod";
    /// From `OTEL_SERVICE_NAME`, the systemd unit, the container, else the script or module.
    pub const SERVICE: &str = "service";
    /// The CPython version, such as `3.14.2t`.
    pub const PYTHON: &str = "python";
}

/// Identical samples that fell in one slice of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: StackId,
    pub thread: ThreadId,
    /// Nanoseconds from [`Header::start`] to the start of the slice.
    pub time: u64,
    pub count: u64,
}
