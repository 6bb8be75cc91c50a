//! Writes what the agent has learned into the kernel program's maps.
//!
//! A write that fails costs only time: the next sample that needs it comes to the agent cold.

use std::ops::Range;

use aya::Ebpf;
use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapData, MapError, PerCpuArray};
use bytemuck::NoUninit;
use unwinder_common::arch;
use unwinder_common::asyncio::TaskLayout;
use unwinder_common::python::Layout;
use unwinder_common::rule::{Rule, RulePart};
use unwinder_common::tables::{Counters, Image, ImageId, Mapping, MappingKey, RulePartKey};
use unwinder_common::trampoline::Template;

use super::Error;

/// Lets aya move a shared type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub T);

// SAFETY: the value has no padding, and only maps of `bytemuck::Pod` types are ever read back.
unsafe impl<T: NoUninit> aya::Pod for Plain<T> {}

/// An array whose entries are written once and shared by all who need the same value.
struct Catalogue<T: NoUninit> {
    array: Array<MapData, Plain<T>>,
    entries: Vec<T>,
}

impl<T: NoUninit + PartialEq> Catalogue<T> {
    fn index_of(&mut self, value: &T) -> Option<u32> {
        if !self.entries.contains(value) {
            self.array.set(self.entries.len() as u32, Plain(*value), 0).ok()?;
            self.entries.push(*value);
        }
        self.entries.iter().position(|entry| entry == value).map(|index| index as u32)
    }
}

/// How much the tables hold.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub processes: u32,
    pub rule_parts: u32,
}

pub struct Tables {
    pub capacity: Capacity,
    targets: HashMap<MapData, u32, Plain<ImageId>>,
    images: HashMap<MapData, Plain<ImageId>, Plain<Image>>,
    mappings: LpmTrie<MapData, Plain<MappingKey>, Plain<Mapping>>,
    rules: HashMap<MapData, Plain<RulePartKey>, Plain<RulePart>>,
    layouts: Catalogue<Layout>,
    task_layouts: HashMap<MapData, Plain<ImageId>, Plain<TaskLayout>>,
    templates: Catalogue<Template>,
    counters: PerCpuArray<MapData, Plain<Counters>>,
}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(
    bpf: &mut Ebpf,
    name: &str,
) -> Result<T, Error> {
    let map = bpf.take_map(name).expect("the embedded object has the map");
    map.try_into().map_err(Error::trying("open a BPF map"))
}

impl Tables {
    pub(super) fn new(bpf: &mut Ebpf, capacity: Capacity) -> Result<Self, Error> {
        let mut tables = Self {
            capacity,
            targets: take(bpf, "TARGETS")?,
            images: take(bpf, "IMAGES")?,
            mappings: take(bpf, "MAPPINGS")?,
            rules: take(bpf, "RULES")?,
            layouts: Catalogue { array: take(bpf, "LAYOUTS")?, entries: Vec::new() },
            task_layouts: take(bpf, "TASK_LAYOUTS")?,
            templates: Catalogue { array: take(bpf, "TEMPLATES")?, entries: Vec::new() },
            counters: take(bpf, "COUNTERS")?,
        };
        for template in arch::trampoline_templates() {
            tables.template(&template);
        }
        Ok(tables)
    }

    /// Returns the process's image, which is `image` unless the kernel has given it one.
    pub fn add_target(&mut self, pid: u32, image: ImageId) -> Option<ImageId> {
        const IF_ABSENT: u64 = 1;
        let _ = self.targets.insert(pid, Plain(image), IF_ABSENT);
        self.target(pid)
    }

    fn target(&self, pid: u32) -> Option<ImageId> {
        self.targets.get(&pid, 0).ok().map(|image| image.0)
    }

    pub fn targets(&self) -> Vec<(u32, ImageId)> {
        self.targets.iter().flatten().map(|(pid, image)| (pid, image.0)).collect()
    }

    /// Leaves a later process with the same pid alone.
    pub fn remove_target(&mut self, pid: u32, image: ImageId) {
        if self.target(pid) == Some(image) {
            let _ = self.targets.remove(&pid);
        }
        self.remove_image(image);
    }

    pub fn set_image(&mut self, id: ImageId, image: &Image) {
        let _ = self.images.insert(Plain(id), Plain(*image), 0);
    }

    pub fn remove_image(&mut self, id: ImageId) {
        let _ = self.images.remove(&Plain(id));
    }

    pub fn set_task_layout(&mut self, id: ImageId, layout: Option<&TaskLayout>) {
        let _ = match layout {
            Some(layout) => self.task_layouts.insert(Plain(id), Plain(*layout), 0),
            None => self.task_layouts.remove(&Plain(id)),
        };
    }

    /// Says whether the table had room.
    pub fn add_mapping(&mut self, space: u32, range: Range<u64>, mapping: Mapping) -> bool {
        prefixes(space, range).all(|key| self.mappings.insert(&key, Plain(mapping), 0).is_ok())
    }

    pub fn remove_mapping(&mut self, space: u32, range: Range<u64>) {
        for key in prefixes(space, range) {
            let _ = self.mappings.remove(&key);
        }
    }

    pub fn set_rules(&mut self, source: u32, page: u64, rules: &[(u16, Rule)]) {
        // The first part goes last, so that no sample follows it to one that is out of date.
        let parts: Vec<_> = RulePart::split(rules).collect();
        for (part, rules) in parts.into_iter().enumerate().rev() {
            let _ = self.rules.insert(
                Plain(RulePartKey { page, source, part: part as u32 }),
                Plain(rules),
                0,
            );
        }
    }

    /// The layout's index; `None` if the table is full.
    pub fn layout(&mut self, layout: &Layout) -> Option<u32> {
        self.layouts.index_of(layout)
    }

    /// The template's index; `None` if the table is full.
    pub fn template(&mut self, template: &Template) -> Option<u32> {
        self.templates.index_of(template)
    }

    pub fn counters(&self) -> Counters {
        let per_cpu = self.counters.get(&0, 0);
        per_cpu.iter().flat_map(|values| values.iter()).fold(
            Counters::default(),
            |sum, Plain(cpu)| Counters {
                taken: sum.taken + cpu.taken,
                lost: sum.lost + cpu.lost,
                untracked: sum.untracked + cpu.untracked,
            },
        )
    }
}

/// The fewest prefixes that cover `range` exactly.
fn prefixes(space: u32, range: Range<u64>) -> impl Iterator<Item = Key<Plain<MappingKey>>> {
    aligned_blocks(range).map(move |(start, bits)| {
        Key::new(MappingKey::BITS - bits, Plain(MappingKey::new(space, start)))
    })
}

/// The start of each block, and the logarithm of its size.
fn aligned_blocks(mut range: Range<u64>) -> impl Iterator<Item = (u64, u32)> {
    std::iter::from_fn(move || {
        let start = range.start;
        let bits = range.end.checked_sub(start)?.checked_ilog2()?.min(start.trailing_zeros());
        range.start += 1 << bits;
        Some((start, bits))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn blocks_cover_a_range_exactly() {
        let blocks: Vec<_> = super::aligned_blocks(0x3000..0xb000).collect();
        assert_eq!(blocks, [(0x3000, 12), (0x4000, 14), (0x8000, 13), (0xa000, 12)]);
    }
}
