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
/// Frame ids serve one profile after another, until there are this many of either.
const MOST_KEPT_SITES: usize = 16_384;
const MOST_PROFILES: u32 = 30;

/// What a [`FrameId`] of the recorder stands for.
#[derive(PartialEq, Eq, Hash)]
enum Site {
    Named(Frame),
    Native { source: u32, place: Place },
}

#[derive(Default)]
struct Sites {
    /// With the frames of each that had to be named.
    all: IndexMap<Site, Option<Rc<[Frame]>>, FxBuildHasher>,
    of_kernel: FxHashMap<u64, FrameId>,
    profiles_served: u32,
}

impl Sites {
    fn frames(&self, id: FrameId) -> &[Frame] {
        match self.all.get_index(id.0 as usize) {
            Some((Site::Named(frame), _)) => std::slice::from_ref(frame),
            Some((_, Some(frames))) => frames,
            _ => &[],
        }
    }
}

/// What the next profile will hold.
#[derive(Default)]
struct Collection {
    threads: IndexSet<Thread, FxBuildHasher>,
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
    sites: Sites,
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
            sites: Sites::default(),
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
        let count = self.sites.all.len();
        let entry = self.sites.all.entry(site);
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
        if let Some(known) = self.sites.of_kernel.get(&address) {
            return *known;
        }
        let symbol = self.kernel.as_ref().and_then(|kernel| kernel.kernel_name(address));
        let frame = self.named(Frame::new(
            FrameKind::Kernel,
            symbol.as_deref().map_or("[unknown]", function_name),
        ));
        if self.sites.of_kernel.len() >= MOST_KERNEL_NAMES {
            self.sites.of_kernel.clear();
        }
        self.sites.of_kernel.insert(address, frame);
        frame
    }

    /// That of a frame from [`Self::named`].
    pub fn name_of(&self, frame: FrameId) -> Option<Text> {
        match self.sites.all.get_index(frame.0 as usize)?.0 {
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
        let sites = &mut self.sites.all;
        for (binary, places) in std::mem::take(&mut self.unnamed).into_values() {
            let wanted = places.iter().map(|(_, place)| *place);
            let named = self.naming.frames(&binary, wanted, &mut self.symbols);
            for ((id, _), frames) in places.iter().zip(named) {
                sites[id.0 as usize] = Some(frames);
            }
        }
    }

    /// Whether the frame ids from before the last profile still hold.
    pub fn has_kept_frame_ids(&self) -> bool {
        self.sites.profiles_served != 0
    }

    /// The ids of stacks and threads become invalid, and now and then those of frames.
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
        let Collection { threads, stacks, samples } = std::mem::take(&mut self.collection);
        let mut builder = ProfileBuilder::default();
        let mut frames_of = vec![None; self.sites.all.len()];
        let mut new_stacks = vec![StackId::EMPTY];
        for (callers, site) in stacks.nodes() {
            let frames: &Vec<_> = frames_of[site.0 as usize].get_or_insert_with(|| {
                self.sites.frames(site).iter().map(|frame| builder.frame(frame.clone())).collect()
            });
            let callers = new_stacks[callers.0 as usize];
            new_stacks.push(
                frames.iter().fold(callers, |callers, frame| builder.stacks.push(callers, *frame)),
            );
        }
        self.sites.profiles_served += 1;
        if self.sites.profiles_served == MOST_PROFILES || self.sites.all.len() > MOST_KEPT_SITES {
            self.sites = Sites::default();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_profile_has_only_its_own_frames_whether_or_not_their_ids_were_kept() {
        let mut recorder = Recorder::new(Naming { debug_folders: Vec::new(), with_lines: false });
        let (process, label) = (Arc::default(), |name: &str| Frame::new(FrameKind::Label, name));
        let (frame, thread) = (recorder.named(label("waits")), recorder.thread(&process, 1, ""));
        let mut waiting = recorder.locate(&[frame], thread);
        let (mut root, mut renewals) = (recorder.named(label("root")), 0);
        for round in 0..2 * MOST_PROFILES {
            let leaf = recorder.named(label(&round.to_string()));
            let running = recorder.locate(&[root, leaf], waiting.thread);
            recorder.add(running, 0, 1);
            recorder.add(waiting, 0, 1);
            let profile =
                recorder.take_profile_keeping(Header::default(), std::iter::once(&mut waiting));
            let names = |sample: &Sample| {
                let frames = profile.stacks.root_first(sample.stack).into_iter();
                frames.map(|id| &*profile.frame(id).name).collect::<Vec<_>>().join(";")
            };
            let mut stacks: Vec<_> = profile.samples.iter().map(names).collect();
            stacks.sort();
            assert_eq!(stacks, [format!("root;{round}"), "waits".into()]);
            assert_eq!(profile.frames.len(), 3);
            if !recorder.has_kept_frame_ids() {
                (root, renewals) = (recorder.named(label("root")), renewals + 1);
            }
        }
        assert_eq!(renewals, 2);
    }
}
