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
