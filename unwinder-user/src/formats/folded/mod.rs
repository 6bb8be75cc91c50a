//! Folded text: one stack a line, root first, then its count.

mod read;

use std::collections::BTreeMap;
use std::io::{self, Write};

pub(super) use read::read;

use super::spelling;
use crate::profile::Profile;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let labels: Vec<_> = profile.frames.iter().map(spelling::frame).collect();
    lines(profile, &labels).iter().try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
}

/// The count of each stack, given a label for each frame.
pub(super) fn lines(profile: &Profile, labels: &[String]) -> BTreeMap<String, u64> {
    let mut lines = BTreeMap::new();
    for (stack, count) in profile.stack_counts() {
        let frames = profile.stacks.root_first(stack);
        let frames: Vec<&str> = frames.iter().map(|id| &*labels[id.0 as usize]).collect();
        *lines.entry(frames.join(";")).or_default() += count;
    }
    lines
}
