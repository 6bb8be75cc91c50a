//! Counts of samples by function, line, thread and process.

use std::time::Duration;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::profile::{Frame, FrameKind, Profile, Text, Thread, View, ViewOptions};

/// What a row counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Code(Frame),
    Owner(Owner),
}

/// A process, or one of its threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub pid: u32,
    pub tid: Option<u32>,
}

impl Owner {
    fn has(self, thread: &Thread) -> bool {
        self.pid == thread.process.pid && self.tid.is_none_or(|tid| tid == thread.tid)
    }
}

#[derive(Clone, Default)]
pub struct Count {
    pub own: u64,
    pub total: u64,
    /// An owner's latest name.
    pub name: Text,
}

pub type Counts = IndexMap<Subject, Count, FxBuildHasher>;

#[derive(Default)]
pub struct Tally {
    pub functions: Counts,
    pub lines: Counts,
    pub threads: Counts,
    pub processes: Counts,
    pub samples: u64,
    /// Those that `functions` and `lines` count.
    pub in_focus: u64,
    pub complete: u64,
    pub lost: u64,
    pub duration: Duration,
}

impl Tally {
    pub fn add(&mut self, profile: &Profile, view: View, focus: Option<Owner>) {
        self.samples += profile.sample_count();
        self.complete += profile.complete_count();
        self.lost += profile.header.lost;
        self.duration += profile.header.duration;
        for sample in &profile.samples {
            let thread = profile.thread(sample.thread);
            for (counts, tid, name) in [
                (&mut self.threads, Some(thread.tid), &thread.name),
                (&mut self.processes, None, &thread.process.name),
            ] {
                let owner = Subject::Owner(Owner { pid: thread.process.pid, tid });
                let count = counts.entry(owner).or_default();
                count.own += sample.count;
                (count.total, count.name) = (count.own, name.clone());
            }
        }
        let mut shown = profile.view(&ViewOptions::of(view));
        if let Some(owner) = focus {
            shown.samples.retain(|sample| owner.has(profile.thread(sample.thread)));
        }
        self.in_focus += shown.sample_count();
        count_frames(&mut self.functions, &shown, Frame::function);
        count_frames(&mut self.lines, &shown, |frame| match frame.kind {
            FrameKind::Python => frame.clone(),
            _ => frame.function(),
        });
    }
}

fn count_frames(counts: &mut Counts, profile: &Profile, subject: impl Fn(&Frame) -> Frame) {
    let mut subjects = indexmap::IndexSet::<_, FxBuildHasher>::default();
    let groups: Vec<_> =
        profile.frames.iter().map(|frame| subjects.insert_full(subject(frame)).0).collect();
    let times = profile.times_by(subjects.len(), |frame| groups[frame.0 as usize]);
    for (frame, time) in subjects.into_iter().zip(times).filter(|(_, time)| time.total > 0) {
        let count = counts.entry(Subject::Code(frame)).or_default();
        count.own += time.own;
        count.total += time.total;
    }
}
