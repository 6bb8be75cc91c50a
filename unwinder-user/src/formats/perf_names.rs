//! perf's names for frames, which both its own text and the folded text made from it carry.

use super::error::Fault;
use super::intake::Intake;
use crate::profile::{Frame, FrameId, FrameKind};

/// A frame as read, with what decides its place in the stack.
#[derive(Clone, Copy)]
pub enum Read {
    /// perf names a trampoline after the Python function that it leads to.
    Trampoline {
        trampoline: FrameId,
        python: FrameId,
    },
    EvalLoop(FrameId),
    Other(FrameId),
}

impl Read {
    pub fn plain(frame: Frame, intake: &mut Intake) -> Result<Self, Fault> {
        let variant = if frame.is_eval_loop() { Self::EvalLoop } else { Self::Other };
        intake.frame(frame).map(variant)
    }

    /// `py::Class.method:/app/views.py`
    pub fn trampoline(symbol: &str, intake: &mut Intake) -> Option<Result<Self, Fault>> {
        let (name, file) = symbol.strip_prefix("py::")?.split_once(':')?;
        // A C++ namespace may be called `py` too.
        if file.starts_with(':') {
            return None;
        }
        if (name, file) == ("jit", "executor") {
            return Some(Self::plain(Frame::new(FrameKind::Jit, "[jit]"), intake));
        }
        let mut python = Frame::new(FrameKind::Python, intake.text(name));
        python.file = Some(intake.text(file));
        let trampoline = intake.frame(Frame::new(FrameKind::Trampoline, "[trampoline]"));
        let python = intake.frame(python);
        Some(trampoline.and_then(|trampoline| Ok(Self::Trampoline { trampoline, python: python? })))
    }
}

/// Puts each Python frame after the native frame that evaluates it.
pub fn arrange(root_first: impl Iterator<Item = Read>) -> Vec<FrameId> {
    let mut stack = Vec::new();
    let mut waiting = None;
    for frame in root_first {
        match frame {
            Read::Trampoline { trampoline, python } => {
                stack.extend(waiting.replace(python).into_iter().chain([trampoline]));
            }
            Read::EvalLoop(id) => stack.extend([id].into_iter().chain(waiting.take())),
            Read::Other(id) => stack.extend(waiting.take().into_iter().chain([id])),
        }
    }
    stack.extend(waiting);
    stack
}

/// Without a symbol version, and without the suffixes that compilers give to a function's parts.
pub fn function_name(symbol: &str) -> &str {
    #[rustfmt::skip]
    const SUFFIXES: &[&str] = &[
        "cold", "warm", "lto_priv", "localalias", "part", "isra", "constprop", "llvm", "specialized",
    ];
    let symbol = symbol.strip_prefix("__GI_").unwrap_or(symbol);
    let symbol = match symbol.split_once('@') {
        Some((name, version)) if version.starts_with('@') || version.starts_with("GLIBC") => name,
        _ => symbol,
    };
    let is_suffix = |rest: &str| {
        let mut parts = rest.split('.');
        parts.next().is_some_and(|first| SUFFIXES.contains(&first))
            && parts.all(|part| SUFFIXES.contains(&part) || part.parse::<u64>().is_ok())
    };
    // Suffixes stack, but never deeply.
    let dots = symbol.rmatch_indices('.').take(12).map(|(dot, _)| dot);
    let end = dots.filter(|&dot| dot > 0 && is_suffix(&symbol[dot + 1..])).last();
    &symbol[..end.unwrap_or(symbol.len())]
}

/// `name (place)`, where both may hold brackets of their own.
pub fn split_place(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_suffix(')')?;
    let mut depth = 0;
    let opening = inner.bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth < 0
    });
    let balanced = opening.and_then(|at| Some((inner[..at].strip_suffix(' ')?, &inner[at + 1..])));
    balanced.or_else(|| inner.split_once(" (/").map(|(name, _)| (name, &inner[name.len() + 2..])))
}
