//! Stacks as a tree, so that a shared run of callers is stored once.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::FrameId;

/// A stack's id is greater than that of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: Self = Self(0);
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    nodes: IndexSet<(StackId, FrameId), FxBuildHasher>,
}

impl Stacks {
    /// The stack in which `callers` calls `frame`.
    pub fn push(&mut self, callers: StackId, frame: FrameId) -> StackId {
        StackId(self.nodes.insert_full((callers, frame)).0 as u32 + 1)
    }

    pub fn intern(&mut self, root_first: impl IntoIterator<Item = FrameId>) -> StackId {
        root_first.into_iter().fold(StackId::EMPTY, |callers, frame| self.push(callers, frame))
    }

    /// The callers and the leaf, unless the stack is empty.
    pub fn split(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.nodes.get_index((stack.0 as usize).checked_sub(1)?).copied()
    }

    pub fn leaf_first(&self, mut stack: StackId) -> impl Iterator<Item = FrameId> + '_ {
        std::iter::from_fn(move || {
            let (callers, frame) = self.split(stack)?;
            stack = callers;
            Some(frame)
        })
    }

    pub fn root_first(&self, stack: StackId) -> Vec<FrameId> {
        let mut frames: Vec<_> = self.leaf_first(stack).collect();
        frames.reverse();
        frames
    }

    /// The callers and leaf of every stack but the empty one, in order of id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (StackId, FrameId)> + '_ {
        self.nodes.iter().copied()
    }
}
