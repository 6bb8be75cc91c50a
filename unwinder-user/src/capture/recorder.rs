//! Collects samples until they are taken as a profile. Native frames get their names later.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::binary::Binary;
use super::naming::{Naming, Place};
use crate::profile::{
    Frame, FrameId, Header, Process, Profile, ProfileBuilder, Sample, SampleTable, StackId, Stacks,
    Thread, ThreadId,
};
use crate::symbols::KernelSymbols;

const MOST_KERNEL_NAMES: usize = 65_536;

/// What a [`FrameId`] of the recorder stands for.
#[derive(PartialEq, Eq, Hash)]
enum Site {
    Named(Frame),
    Native { source: u32, place: Place },
    Kernel(u64),
}

/// What the next profile will hold.
#[derive(Default)]
struct Collection {
    /// With the frames of each that had to be named.
    sites: IndexMap<Site, Option<Rc<[Frame]>>, FxBuildHasher>,
    threads: IndexSet<Thread, FxBuildHasher>,
    stacks: Stacks,
    samples: SampleTable,
    /// The last sample's stack, with the id of each of its beginnings.
    last_stack: Vec<(FrameId, StackId)>,
}

type Unnamed = (Rc<Binary>, Vec<(FrameId, Place)>);

pub struct Recorder {
    collection: Collection,
    pub start: u64,
    naming: Naming,
    /// The files stay open until these are named.
    unnamed: FxHashMap<u32, Unnamed>,
    unnamed_kernel: Vec<(FrameId, u64)>,
    kernel_names: FxHashMap<u64, Frame>,
    kernel_symbols: KernelSymbols,
}

impl Recorder {
    pub fn new(naming: Naming) -> Self {
        Self {
            collection: Collection::default(),
            start: 0,
            naming,
            unnamed: FxHashMap::default(),
            unnamed_kernel: Vec::new(),
            kernel_names: FxHashMap::default(),
            kernel_symbols: KernelSymbols::new(),
        }
    }

    /// Also says whether the site is new.
    fn site(&mut self, site: Site) -> (FrameId, bool) {
        let count = self.collection.sites.len();
        let entry = self.collection.sites.entry(site);
        let index = entry.index();
        entry.or_default();
        (FrameId(index as u32), index == count)
    }

    pub fn named(&mut self, frame: Frame) -> FrameId {
        self.site(Site::Named(frame)).0
    }

    pub fn native(&mut self, binary: &Rc<Binary>, address: u64) -> FrameId {
        let place = self.naming.place(binary, address);
        let (id, is_new) = self.site(Site::Native { source: binary.source, place });
        if is_new {
            self.unnamed
                .entry(binary.source)
                .or_insert_with(|| (binary.clone(), Vec::new()))
                .1
                .push((id, place));
        }
        id
    }

    pub fn kernel(&mut self, address: u64) -> FrameId {
        let (id, is_new) = self.site(Site::Kernel(address));
        if is_new {
            self.unnamed_kernel.push((id, address));
        }
        id
    }

    pub fn thread(&mut self, process: &Arc<Process>, tid: u32, name: &str) -> ThreadId {
        let thread = Thread { process: process.clone(), tid, name: name.into() };
        ThreadId(self.collection.threads.insert_full(thread).0 as u32)
    }

    pub fn add(&mut self, root_first: &[FrameId], thread: ThreadId, time: u64) {
        let Collection { stacks, samples, last_stack, .. } = &mut self.collection;
        let shared = last_stack
            .iter()
            .zip(root_first)
            .take_while(|((last, _), frame)| last == *frame)
            .count();
        last_stack.truncate(shared);
        let mut stack = last_stack.last().map_or(StackId::EMPTY, |(_, stack)| *stack);
        for frame in &root_first[shared..] {
            stack = stacks.push(stack, *frame);
            last_stack.push((*frame, stack));
        }
        samples.add(Sample { stack, thread, time: time.saturating_sub(self.start), count: 1 });
    }

    pub fn name_the_rest(&mut self) {
        let sites = &mut self.collection.sites;
        for (binary, places) in std::mem::take(&mut self.unnamed).into_values() {
            let named = self.naming.frames(&binary, places.iter().map(|(_, place)| *place));
            for ((id, _), frames) in places.iter().zip(named) {
                sites[id.0 as usize] = Some(frames);
            }
        }
        if self.kernel_names.len() > MOST_KERNEL_NAMES {
            self.kernel_names.clear();
        }
        for (id, address) in self.unnamed_kernel.drain(..) {
            let frame = self
                .kernel_names
                .entry(address)
                .or_insert_with(|| self.kernel_symbols.frame(address));
            sites[id.0 as usize] = Some([frame.clone()].into());
        }
    }

    /// Every id given out so far becomes invalid.
    pub fn take_profile(&mut self, header: Header) -> Profile {
        self.name_the_rest();
        let Collection { sites, threads, stacks, samples, .. } =
            std::mem::take(&mut self.collection);
        let mut builder = ProfileBuilder::default();
        let mut frames_of = |(site, named): (Site, Option<Rc<[Frame]>>)| match site {
            Site::Named(frame) => vec![builder.frame(frame)],
            _ => named
                .iter()
                .flat_map(|frames| frames.iter())
                .map(|frame| builder.frame(frame.clone()))
                .collect(),
        };
        let frames: Vec<_> = sites.into_iter().map(&mut frames_of).collect();
        let mut new_stacks = vec![StackId::EMPTY];
        for (callers, site) in stacks.nodes() {
            let callers = new_stacks[callers.0 as usize];
            new_stacks.push(
                frames[site.0 as usize]
                    .iter()
                    .fold(callers, |callers, frame| builder.stacks.push(callers, *frame)),
            );
        }
        let threads: Vec<_> = threads.into_iter().map(|thread| builder.thread(thread)).collect();
        for sample in samples.into_samples() {
            builder.add(Sample {
                stack: new_stacks[sample.stack.0 as usize],
                thread: threads[sample.thread.0 as usize],
                ..sample
            });
        }
        builder.finish(header)
    }
}
