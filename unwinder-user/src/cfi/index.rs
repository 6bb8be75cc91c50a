//! Finds a file's frame description entries by address.

use gimli::{BaseAddresses, CieOrFde, UnwindSection};
use rustc_hash::FxHashMap;
use unwinder_common::Memory;
use unwinder_common::native::Registers;
use unwinder_common::rule::Rule;

use super::Row;
use super::compact::{Bytes, Entry, debug_frame, eh_frame};
use crate::elf::ElfFile;

/// Version 1, with the encodings that every linker uses.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// The bytes of entries that may still be read. A table can list a huge entry any number of times.
pub(super) struct Budget(usize);

impl Budget {
    /// For one page, or one address.
    pub fn new() -> Self {
        Self(1 << 20)
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0.checked_sub(bytes)?;
        Some(())
    }
}

/// Entries in order of their functions' addresses.
pub(super) enum Index {
    /// The table in `.eh_frame_hdr`, which stays on disk. After BOLT it alone tells the current
    /// entries from the stale ones.
    Header { address: u64, count: usize },
    /// A whole section, for a file without that table.
    Section { data: Vec<u8>, eh_frame_address: Option<u64>, entries: Vec<Listed> },
}

pub(super) struct Listed {
    start: u64,
    offset: usize,
    /// With its common entry.
    size: usize,
}

/// Something to do with an entry, whichever section it is in.
trait Visitor {
    type Output;
    fn visit<'a>(self, entry: &Entry<'a, impl UnwindSection<Bytes<'a>>>) -> Option<Self::Output>;
}

impl Index {
    pub fn of_eh_frame(elf: &ElfFile) -> Option<Self> {
        if let Some(address) = elf.eh_frame_header
            && let Ok(header) = elf.read(address, 12)
            && header.starts_with(&USUAL_HEADER)
        {
            let count = u32::from_le_bytes(*header.last_chunk()?);
            return Some(Self::Header { address, count: count as usize });
        }
        let section = elf.section(".eh_frame")?;
        let data = elf.section_data(section).ok()?;
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let entries = list(&eh_frame(&data), &bases);
        Some(Self::Section { data, eh_frame_address: Some(section.address), entries })
    }

    pub fn of_debug_frame(elf: &ElfFile) -> Option<Self> {
        let data = elf.section_data(elf.section(".debug_frame")?).ok()?;
        let entries = list(&debug_frame(&data), &BaseAddresses::default());
        Some(Self::Section { data, eh_frame_address: None, entries })
    }

    /// The number of entries that start at or before `address`.
    pub fn count_up_to(&self, elf: &ElfFile, address: u64) -> usize {
        let (mut low, mut high) = match self {
            Self::Header { count, .. } => (0, *count),
            Self::Section { entries, .. } => (0, entries.len()),
        };
        while low < high {
            let middle = low + (high - low) / 2;
            if self.start(elf, middle).is_some_and(|start| start <= address) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    pub fn start(&self, elf: &ElfFile, number: usize) -> Option<u64> {
        self.locate(elf, number).map(|(start, _)| start)
    }

    pub fn rows(&self, elf: &ElfFile, number: usize, budget: &mut Budget) -> Vec<Row> {
        struct Rows;
        impl Visitor for Rows {
            type Output = Vec<Row>;
            fn visit<'a>(
                self,
                entry: &Entry<'a, impl UnwindSection<Bytes<'a>>>,
            ) -> Option<Vec<Row>> {
                Some(entry.rows())
            }
        }
        self.visit(elf, number, budget, Rows).unwrap_or_default()
    }

    pub fn evaluate(
        &self,
        elf: &ElfFile,
        address: u64,
        registers: &Registers,
        memory: &impl Memory,
    ) -> Option<Rule> {
        struct Evaluate<'a, M>(u64, &'a Registers, &'a M);
        impl<M: Memory> Visitor for Evaluate<'_, M> {
            type Output = Rule;
            fn visit<'a>(self, entry: &Entry<'a, impl UnwindSection<Bytes<'a>>>) -> Option<Rule> {
                entry.evaluate(self.0, self.1, self.2)
            }
        }
        self.visit(
            elf,
            self.count_up_to(elf, address).checked_sub(1)?,
            &mut Budget::new(),
            Evaluate(address, registers, memory),
        )
    }

    /// An entry's function, and the entry's own address or offset.
    fn locate(&self, elf: &ElfFile, number: usize) -> Option<(u64, u64)> {
        match self {
            Self::Header { address, count } if number < *count => {
                let pair = elf.read(address.wrapping_add(12 + 8 * number as u64), 8).ok()?;
                let absolute = |bytes: &[u8; 4]| {
                    address.wrapping_add_signed(i32::from_le_bytes(*bytes).into())
                };
                Some((absolute(pair.first_chunk()?), absolute(pair.last_chunk()?)))
            }
            Self::Header { .. } => None,
            Self::Section { entries, .. } => {
                entries.get(number).map(|entry| (entry.start, entry.offset as u64))
            }
        }
    }

    fn visit<V: Visitor>(
        &self,
        elf: &ElfFile,
        number: usize,
        budget: &mut Budget,
        visitor: V,
    ) -> Option<V::Output> {
        let (_, place) = self.locate(elf, number)?;
        if let Self::Section { entries, .. } = self {
            budget.spend(entries[number].size)?;
        }
        let in_eh_frame = |data, address, offset, visitor| {
            let bases = BaseAddresses::default().set_eh_frame(address);
            visit_at(eh_frame(data), bases, offset, visitor)
        };
        match self {
            Self::Header { .. } => {
                let (data, offset) = excerpt(elf, place, budget)?;
                in_eh_frame(&data, place.wrapping_sub(offset as u64), offset, visitor)
            }
            Self::Section { data, eh_frame_address: Some(address), .. } => {
                in_eh_frame(data, *address, place as usize, visitor)
            }
            Self::Section { data, .. } => {
                visit_at(debug_frame(data), BaseAddresses::default(), place as usize, visitor)
            }
        }
    }
}

fn visit_at<'a, S: UnwindSection<Bytes<'a>>, V: Visitor>(
    section: S,
    bases: BaseAddresses,
    offset: usize,
    visitor: V,
) -> Option<V::Output> {
    let fde = section.fde_from_offset(&bases, offset.into(), S::cie_from_offset).ok()?;
    visitor.visit(&Entry { section, bases, fde })
}

/// A section of just the entry at `address` after its common entry, and the former's offset.
fn excerpt(elf: &ElfFile, address: u64, budget: &mut Budget) -> Option<(Vec<u8>, usize)> {
    let mut read = |address| {
        let length = u32::from_le_bytes(*elf.read(address, 4).ok()?.first_chunk()?);
        budget.spend(length as usize).filter(|()| length >= 4)?;
        elf.read(address, u64::from(length) + 4).ok()
    };
    let mut fde = read(address)?;
    let distance = u32::from_le_bytes(*fde[4..].first_chunk()?);
    let mut data = read(address.wrapping_add(4).wrapping_sub(distance.into()))?;
    let offset = data.len();
    fde[4..8].copy_from_slice(&(offset as u32 + 4).to_le_bytes());
    data.append(&mut fde);
    Some((data, offset))
}

fn list<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<Listed> {
    let entries = || {
        let mut entries = section.entries(bases);
        std::iter::from_fn(move || entries.next().ok()?)
    };
    // Parsed anew for each entry that names it, a huge one would take quadratic time.
    let common: FxHashMap<_, _> = entries()
        .filter_map(|entry| match entry {
            CieOrFde::Cie(cie) => Some((cie.offset(), cie)),
            CieOrFde::Fde(_) => None,
        })
        .collect();
    let find = |_: &S, _: &BaseAddresses, offset: S::Offset| {
        let offset = gimli::UnwindOffset::into(offset);
        common.get(&offset).cloned().ok_or(gimli::Error::NotCiePointer(offset as u64))
    };
    let mut found = Vec::new();
    for entry in entries() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(find)
            && fde.initial_address() != 0
        {
            let size = fde.entry_len() + fde.cie().entry_len();
            found.push(Listed { start: fde.initial_address(), offset: fde.offset(), size });
        }
    }
    // BOLT puts a function's current entry before its stale one.
    found.sort_unstable_by_key(|entry| (entry.start, entry.offset));
    found.dedup_by_key(|entry| entry.start);
    found
}
