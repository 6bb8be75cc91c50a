//! The rules of one file, worked out a page at a time.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unwinder_common::native::Registers;
use unwinder_common::rule::{Kind, Rule};
use unwinder_common::{Memory, arch};

use super::index::{Budget, Index};
use super::{Page, Row, Start, cpu, derive};
use crate::elf::{ElfFile, Function};

const MOST_PAGES: usize = 1024;
const MOST_DERIVED_ROWS: usize = 65_536;
/// The most code that is decoded to derive one rule.
const LARGEST_SWEEP: u64 = 256 << 10;

#[derive(Default)]
pub struct FileRules {
    indexes: Option<Vec<Index>>,
    functions: Option<Vec<Function>>,
    go_roots: Option<Vec<Row>>,
    pages: FxHashMap<u64, Page>,
    /// For each stretch of code without tables that has been decoded.
    derived: Vec<(Range<u64>, Vec<Row>)>,
}

impl FileRules {
    /// The page around `address`, with the rules from the file's tables and those derived so far.
    pub fn page(&mut self, elf: &ElfFile, address: u64) -> &mut Page {
        let mut page = Page::around(address);
        let range = page.range();
        if self.pages.len() >= MOST_PAGES && !self.pages.contains_key(&range.start) {
            self.pages.clear();
        }
        let indexes = self.indexes.get_or_insert_with(|| {
            [Index::of_eh_frame(elf), Index::of_debug_frame(elf)].into_iter().flatten().collect()
        });
        let roots = self.go_roots.get_or_insert_with(|| go_roots(elf));
        self.pages.entry(range.start).or_insert_with(|| {
            page.fill(roots.iter());
            for index in indexes.iter() {
                let mut budget = Budget::new();
                let first = index.count_up_to(elf, range.start).saturating_sub(1);
                let on_page =
                    |number: &usize| index.start(elf, *number).is_some_and(|at| at < range.end);
                // No more functions than bytes can start on a page, whatever a damaged table says.
                for number in (first..).take_while(on_page).take(range.clone().count() + 1) {
                    page.fill(&index.rows(elf, number, &mut budget));
                }
            }
            page
        })
    }

    /// Gives `address`, for which the tables have no rule, one from the code around it.
    pub fn derive_around(&mut self, elf: &ElfFile, address: u64) {
        if !self.derived.iter().any(|(range, _)| range.contains(&address)) {
            if self.derived.iter().map(|(_, rows)| rows.len()).sum::<usize>() > MOST_DERIVED_ROWS {
                self.derived.clear();
            }
            let (range, start) = self.stretch_around(elf, address);
            let function = (start == Start::Function).then_some(range.start);
            let mut rows = derive_stretch(elf, &range, function);
            // Go keeps frame pointers everywhere.
            let rule = if is_go(elf) { arch::BLIND_STEP } else { Rule::of(Kind::NoUnwindInfo) };
            rows.push(Row { range: range.clone(), rule, function });
            self.derived.push((range, rows));
        }
        let derived = std::mem::take(&mut self.derived);
        let around = derived.iter().filter(|(range, _)| range.contains(&address));
        self.page(elf, address).fill(around.flat_map(|(_, rows)| rows));
        self.derived = derived;
    }

    /// The function around `address` if a symbol tells, else the code between its neighbours.
    fn stretch_around(&mut self, elf: &ElfFile, address: u64) -> (Range<u64>, Start) {
        let only_here = (address..address.saturating_add(1), Start::Unknown);
        let Some(mut range) = elf.segment_around(address) else { return only_here };
        let holds =
            |section: &&crate::elf::Section| address.wrapping_sub(section.address) < section.size;
        if let Some(section) =
            elf.sections.iter().filter(|section| section.address != 0).find(holds)
        {
            range = section.address..section.address.saturating_add(section.size);
        }
        for index in self.indexes.iter().flatten() {
            let before = index.count_up_to(elf, address);
            let previous = before
                .checked_sub(1)
                .and_then(|number| index.rows(elf, number, &mut Budget::new()).pop());
            range.start = range.start.max(previous.map_or(0, |row| row.range.end));
            range.end = range.end.min(index.start(elf, before).unwrap_or(u64::MAX));
        }
        let functions = self.functions.get_or_insert_with(|| elf.functions());
        let before = functions.partition_point(|function| function.address <= address);
        range.end = range.end.min(functions.get(before).map_or(u64::MAX, |next| next.address));
        let mut start = Start::Unknown;
        if let Some(function) =
            functions[..before].last().filter(|function| function.address >= range.start)
        {
            let end = function.address.saturating_add(function.size.into());
            if function.size != 0 && end <= address {
                range.start = end;
            } else if elf.function_name(function).is_some_and(|name| name.contains(".cold")) {
                // It is entered by a jump, with a frame that its own code does not show.
                return only_here;
            } else if function.size == 0 {
                range.start = function.address;
            } else {
                (range, start) = (function.address..end.min(range.end), Start::Function);
            }
        }
        if range.end.saturating_sub(range.start) > LARGEST_SWEEP {
            // Decoding from anywhere soon falls into step with the real instructions.
            let block = address & !(LARGEST_SWEEP / 4 - 1);
            let near =
                block.saturating_sub(LARGEST_SWEEP / 4)..block.saturating_add(LARGEST_SWEEP / 2);
            (range, start) = (range.start.max(near.start)..range.end.min(near.end), Start::Unknown);
        }
        if range.contains(&address) { (range, start) } else { only_here }
    }

    /// A rule for these registers alone, where the page has only [`Kind::AskAgent`].
    pub fn evaluate(
        &self,
        elf: &ElfFile,
        address: u64,
        registers: &Registers,
        memory: &impl Memory,
    ) -> Option<Rule> {
        self.indexes
            .iter()
            .flatten()
            .find_map(|index| index.evaluate(elf, address, registers, memory))
    }
}

fn derive_stretch(elf: &ElfFile, range: &Range<u64>, function: Option<u64>) -> Vec<Row> {
    let segment = elf.segment_around(range.start).unwrap_or(range.clone());
    let first = range.start.saturating_sub(cpu::MARGIN).max(segment.start);
    let end = range.end.saturating_add(cpu::MARGIN).min(segment.end.max(range.end));
    let start = if function == Some(first) { Start::Function } else { Start::Unknown };
    let mut rows =
        derive(&elf.read(first, end - first).unwrap_or_default(), first, start, elf.entry);
    if (first..end) != *range {
        rows.retain_mut(|row| {
            row.range = row.range.start.max(range.start)..row.range.end.min(range.end);
            row.function = row.function.or(function);
            !row.range.is_empty()
        });
    }
    rows
}

fn is_go(elf: &ElfFile) -> bool {
    elf.section(".gopclntab").is_some()
}

/// Go's tables give a caller to the functions that begin a stack or switch to another.
fn go_roots(elf: &ElfFile) -> Vec<Row> {
    const ROOTS: [&[u8]; 6] =
        [b"goexit", b"mstart", b"rt0_go", b"mcall", b"morestack", b"systemstack"];
    let is_root = |name: &[u8]| {
        let name = name.strip_suffix(b".abi0").unwrap_or(name);
        name.strip_prefix(b"runtime.").is_some_and(|name| ROOTS.contains(&name))
    };
    let roots = if is_go(elf) { elf.symbols_named(is_root) } else { Vec::new() };
    let row = |(_, range): (_, Range<u64>)| Row {
        function: Some(range.start),
        range,
        rule: Rule::of(Kind::Outermost),
    };
    roots.into_iter().map(row).collect()
}
