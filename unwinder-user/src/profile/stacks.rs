//! Stacks as a tree, so that a shared run of callers is stored once.

use rustc_hash::FxHashMap;

use super::FrameId;

/// A stack's id is greater than that of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: Self = Self(0);
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    /// By id, minus one.
    nodes: Vec<Node>,
    /// Most nodes have at most one callee, so only the further ones need a search.
    later_callees: FxHashMap<(StackId, FrameId), StackId>,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    callers: StackId,
    frame: FrameId,
    /// Empty if there is none.
    first_callee: StackId,
}

impl Stacks {
    /// The stack in which `callers` calls `frame`.
    pub fn push(&mut self, callers: StackId, frame: FrameId) -> StackId {
        let new = StackId(self.nodes.len() as u32 + 1);
        let found = match self.node(callers).map(|node| node.first_callee) {
            Some(StackId::EMPTY) => {
                self.nodes[callers.0 as usize - 1].first_callee = new;
                new
            }
            Some(first) if self.nodes[first.0 as usize - 1].frame == frame => first,
            _ => *self.later_callees.entry((callers, frame)).or_insert(new),
        };
        if found == new {
            self.nodes.push(Node { callers, frame, first_callee: StackId::EMPTY });
        }
        found
    }

    fn node(&self, stack: StackId) -> Option<&Node> {
        self.nodes.get((stack.0 as usize).checked_sub(1)?)
    }

    pub fn intern(&mut self, root_first: impl IntoIterator<Item = FrameId>) -> StackId {
        root_first.into_iter().fold(StackId::EMPTY, |callers, frame| self.push(callers, frame))
    }

    /// The callers and the leaf, unless the stack is empty.
    pub fn split(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.node(stack).map(|node| (node.callers, node.frame))
    }

    pub fn leaf_first(&self, mut stack: StackId) -> impl Iterator<Item = FrameId> + '_ {
        std::iter::from_fn(move || {
            let (callers, frame) = self.split(stack)?;
            stack = callers;
            Some(frame)
        })
    }

    pub fn root_first(&self, stack: StackId) -> Vec<FrameId> {
        // Growing it would cost more than the walk, and take a lock that threads share.
        let mut frames = Vec::with_capacity(96);
        frames.extend(self.leaf_first(stack));
        frames.reverse();
        frames
    }

    /// The callers and leaf of every stack but the empty one, in order of id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (StackId, FrameId)> + '_ {
        self.nodes.iter().map(|node| (node.callers, node.frame))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_stacks_and_no_others_share_an_id() {
        let (mut stacks, mut ids) = (Stacks::default(), FxHashMap::default());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let frames: Vec<_> = (0..random.usize(..7)).map(|_| FrameId(random.u32(..3))).collect();
            let id = stacks.intern(frames.iter().copied());
            assert_eq!(stacks.root_first(id), frames);
            assert_eq!(*ids.entry(frames).or_insert(id), id);
        }
    }
}
