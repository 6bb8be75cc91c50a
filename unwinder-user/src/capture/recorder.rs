//! Collects samples until they are taken as a profile. Native frames get their names later.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::binary::Binary;
use super::naming::{KeptSymbols, Naming, Place};
use crate::kernel::Programs;
use crate::profile::{
    Frame, FrameId, FrameKind, Header, Process, Profile, ProfileBuilder, Sample, SampleTable,
    StackId, Stacks, Text, Thread, ThreadId, function_name,
};

const MOST_KERNEL_NAMES: usize = 65_536;

/// What a [`FrameId`] of the recorder stands for.
#[derive(PartialEq, Eq, Hash)]
enum Site {
    Named(Frame),
    Native { source: u32, place: Place },
}

/// What the next profile will hold.
#[derive(Default)]
struct Collection {
    /// With the frames of each that had to be named.
    sites: IndexMap<Site, Option<Rc<[Frame]>>, FxBuildHasher>,
    threads: IndexSet<Thread, FxBuildHasher>,
    kernel_frames: FxHashMap<u64, FrameId>,
    stacks: Stacks,
    samples: SampleTable,
}

/// A stack of a thread.
#[derive(Clone, Copy)]
pub struct Location {
    pub stack: StackId,
    pub thread: ThreadId,
}

type Unnamed = (Rc<Binary>, Vec<(FrameId, Place)>);

pub struct Recorder {
    collection: Collection,
    /// Of this profile, and of the first.
    pub start: u64,
    pub first_start: u64,
    naming: Naming,
    symbols: KeptSymbols,
    /// The files stay open until these are named.
    unnamed: FxHashMap<u32, Unnamed>,
    /// Without it, kernel frames have no names.
    pub kernel: Option<Programs>,
}

impl Recorder {
    pub fn new(naming: Naming) -> Self {
        Self {
            collection: Collection::default(),
            start: 0,
            naming,
            symbols: KeptSymbols::default(),
            unnamed: FxHashMap::default(),
            first_start: 0,
            kernel: None,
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
        if let Some(known) = self.collection.kernel_frames.get(&address) {
            return *known;
        }
        let symbol = self.kernel.as_ref().and_then(|kernel| kernel.kernel_name(address));
        let frame = self.named(Frame::new(
            FrameKind::Kernel,
            symbol.as_deref().map_or("[unknown]", function_name),
        ));
        if self.collection.kernel_frames.len() >= MOST_KERNEL_NAMES {
            self.collection.kernel_frames.clear();
        }
        self.collection.kernel_frames.insert(address, frame);
        frame
    }

    /// That of a frame from [`Self::named`].
    pub fn name_of(&self, frame: FrameId) -> Option<Text> {
        match self.collection.sites.get_index(frame.0 as usize)?.0 {
            Site::Named(frame) => Some(frame.name.clone()),
            Site::Native { .. } => None,
        }
    }

    pub fn thread(&mut self, process: &Arc<Process>, tid: u32, name: &str) -> ThreadId {
        let thread = Thread { process: process.clone(), tid, name: name.into() };
        ThreadId(self.collection.threads.insert_full(thread).0 as u32)
    }

    pub fn locate(&mut self, root_first: &[FrameId], thread: ThreadId) -> Location {
        Location { stack: self.collection.stacks.intern(root_first.iter().copied()), thread }
    }

    pub fn with_leaf(&mut self, location: Location, leaf: Frame) -> Location {
        let leaf = self.named(leaf);
        Location { stack: self.collection.stacks.push(location.stack, leaf), ..location }
    }

    pub fn add(&mut self, Location { stack, thread }: Location, time: u64, count: u64) {
        self.collection.samples.add(Sample {
            stack,
            thread,
            time: time.saturating_sub(self.start),
            count,
        });
    }

    pub fn name_the_rest(&mut self) {
        let sites = &mut self.collection.sites;
        for (binary, places) in std::mem::take(&mut self.unnamed).into_values() {
            let wanted = places.iter().map(|(_, place)| *place);
            let named = self.naming.frames(&binary, wanted, &mut self.symbols);
            for ((id, _), frames) in places.iter().zip(named) {
                sites[id.0 as usize] = Some(frames);
            }
        }
    }

    /// Every id given out so far becomes invalid.
    pub fn take_profile(&mut self, header: Header) -> Profile {
        self.take_profile_keeping(header, std::iter::empty())
    }

    /// As [`Self::take_profile`], but the locations in `kept` are made valid for the next one.
    pub fn take_profile_keeping<'a>(
        &mut self,
        header: Header,
        kept: impl Iterator<Item = &'a mut Location>,
    ) -> Profile {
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
        let profile = builder.finish(header);
        let mut carried = FxHashMap::default();
        for location in kept {
            let frames =
                profile.stacks.root_first(new_stacks[location.stack.0 as usize]).into_iter();
            let frames: Vec<_> = frames
                .map(|id| {
                    *carried.entry(id).or_insert_with(|| self.named(profile.frame(id).clone()))
                })
                .collect();
            let Thread { process, tid, name } = profile.thread(threads[location.thread.0 as usize]);
            let thread = self.thread(process, *tid, name);
            *location = self.locate(&frames, thread);
        }
        profile
    }
}
