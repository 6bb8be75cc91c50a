//! Builds a profile in which each frame, thread and stack stands once.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::{Frame, FrameId, Header, Profile, Sample, SampleTable, Stacks, Thread, ThreadId};

#[derive(Debug, Default)]
pub struct ProfileBuilder {
    pub stacks: Stacks,
    frames: IndexSet<Frame, FxBuildHasher>,
    threads: IndexSet<Thread, FxBuildHasher>,
    samples: SampleTable,
}

impl ProfileBuilder {
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.insert_full(frame).0 as u32)
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.insert_full(thread).0 as u32)
    }

    pub fn add(&mut self, sample: Sample) {
        self.samples.add(sample);
    }

    pub fn finish(self, header: Header) -> Profile {
        Profile {
            header,
            frames: self.frames.into_iter().collect(),
            stacks: self.stacks,
            threads: self.threads.into_iter().collect(),
            samples: self.samples.into_samples(),
            sources: Default::default(),
            notes: Vec::new(),
        }
    }
}
