//! A profile, as other programs see it.

use std::fmt;
use std::io::{self, Write};

use crate::formats;
use crate::profile::{self, StackId, View, ViewOptions};

/// The samples of one recording.
#[derive(Clone, Debug)]
pub struct Profile(profile::Profile);

impl Profile {
    pub(super) fn new(profile: profile::Profile) -> Self {
        Self(profile)
    }

    /// Each distinct stack once, in no particular order, with no frame hidden.
    pub fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        let counts = self.0.stack_counts().into_iter();
        counts.map(|(id, samples)| Stack { profile: &self.0, id, samples })
    }

    /// The number of samples that were taken but are in no stack, because the recorder fell behind.
    pub fn lost_samples(&self) -> u64 {
        self.0.header.lost
    }

    /// Writes what `unwinder record` would: the stacks without the interpreter's call plumbing.
    ///
    /// # Errors
    ///
    /// Those of `out`.
    pub fn write(&self, format: Format, mut out: impl Write) -> io::Result<()> {
        let format = match format {
            Format::Html => formats::Format::Html,
            Format::Svg => formats::Format::Svg,
            Format::Folded => formats::Format::Folded,
            Format::Pprof => formats::Format::Pprof,
        };
        let mut out = io::BufWriter::new(&mut out);
        formats::write(&self.0, format, &ViewOptions::of(View::Mixed), &mut out)?;
        out.flush()
    }
}

/// A kind of file that a [`Profile`] can be written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// An interactive page that works offline.
    Html,
    /// A flame graph as a picture.
    Svg,
    /// One stack a line, with its count.
    Folded,
    /// Gzipped pprof, from which `unwinder report` makes any other format and view.
    Pprof,
}

/// A call stack, and how often it was sampled.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    profile: &'a profile::Profile,
    id: StackId,
    samples: u64,
}

impl<'a> Stack<'a> {
    /// The number of samples that had this stack, over all threads.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Whether it reaches its thread's outermost frame. If not, its first frame says why.
    pub fn is_complete(&self) -> bool {
        self.profile.is_complete(self.id)
    }

    /// Callers first.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'a>> + use<'a> {
        let profile = self.profile;
        profile.stacks.root_first(self.id).into_iter().map(|id| Frame(profile.frame(id)))
    }
}

impl fmt::Debug for Stack<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let frames: Vec<_> = self.frames().collect();
        out.debug_struct("Stack").field("samples", &self.samples).field("frames", &frames).finish()
    }
}

/// One call in a [`Stack`]. The sampled process chooses its texts, which may hold any character.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a>(&'a profile::Frame);

impl<'a> Frame<'a> {
    /// What sort of code it runs.
    pub fn kind(&self) -> FrameKind {
        use profile::FrameKind::*;
        match self.0.kind {
            Python => FrameKind::Python,
            Native => FrameKind::Native,
            Kernel => FrameKind::Kernel,
            Jit | Trampoline | Generated => FrameKind::Generated,
            Incomplete | Label => FrameKind::Note,
        }
    }

    /// Such as `Class.method`, `deflate` or, without a symbol, `0x1a2b0`.
    pub fn name(&self) -> &'a str {
        &self.0.name
    }

    /// The source file, where it is known.
    pub fn file(&self) -> Option<&'a str> {
        self.0.file.as_deref()
    }

    /// The line being run, where it is known.
    pub fn line(&self) -> Option<u32> {
        Some(self.0.line).filter(|line| *line != 0)
    }

    /// The path of a native frame's executable or library, as its process sees it.
    pub fn module(&self) -> Option<&'a str> {
        self.0.module.as_ref().map(|module| &*module.path)
    }
}

/// What sort of code a [`Frame`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FrameKind {
    /// A Python function, class body or module.
    Python,
    /// Code in an executable or a library.
    Native,
    /// The kernel's code.
    Kernel,
    /// Code that was made at run time, as by a JIT.
    Generated,
    /// No code, but a remark such as `[incomplete: REASON]` or `[greenlet]`.
    Note,
}
