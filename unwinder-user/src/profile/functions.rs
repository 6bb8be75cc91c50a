//! Time by function.

use super::{FrameId, Profile};

/// Counts of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FunctionTime {
    /// With the function at the leaf.
    pub own: u64,
    /// With the function anywhere on the stack, once or more.
    pub total: u64,
}

impl Profile {
    /// The time of each of `groups` groups of frames.
    pub fn times_by(&self, groups: usize, group: impl Fn(FrameId) -> usize) -> Vec<FunctionTime> {
        let mut times = vec![FunctionTime::default(); groups];
        let mut counted_for = vec![None; groups];
        for (stack, count) in self.stack_counts() {
            for (height, group) in self.stacks.leaf_first(stack).map(&group).enumerate() {
                if height == 0 {
                    times[group].own += count;
                }
                if counted_for[group].replace(stack) != Some(stack) {
                    times[group].total += count;
                }
            }
        }
        times
    }
}

/// From 0 to 1; zero of nothing.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}
