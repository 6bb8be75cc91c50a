//! Gives mappings and rules to the kernel when a sample has needed them, and takes them back.

use std::ops::Range;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use unwinder_common::rule::{Kind, Method, Rule};
use unwinder_common::tables;

use super::Unwind;
use super::cold::Supply;
use super::space::{Code, Mapping, Space, SpaceToken};
use crate::cfi::Page;
use crate::kernel::{self, Tables};

/// A library that replaced another is likely to be replaced in turn, and the kernel would learn
/// of that too late. For this long, its samples come to the agent.
const PROBATION: u64 = 1_000_000_000;

struct InstalledSpace {
    token: Weak<SpaceToken>,
    mappings: Vec<(Range<u64>, tables::Mapping)>,
}

pub struct Installer {
    pub tables: Tables,
    unwind: Unwind,
    spaces: FxHashMap<u32, InstalledSpace>,
    /// When each page of each source was last given. The kernel may have evicted it since.
    pages: FxHashMap<(u32, u64), u64>,
}

impl Installer {
    pub fn new(tables: Tables, unwind: Unwind) -> Self {
        Self { tables, unwind, spaces: FxHashMap::default(), pages: FxHashMap::default() }
    }
}

impl Supply for Installer {
    fn unwind(&self) -> Unwind {
        self.unwind
    }

    fn mapping(&mut self, space: &Space, range: Range<u64>, mapping: &Mapping, now: u64) -> bool {
        let (start, length) = (range.start, range.end - range.start);
        let value = match &mapping.code {
            Code::File { .. }
                if mapping.replacement.is_some_and(|(_, time)| now < time + PROBATION) =>
            {
                return false;
            }
            Code::File { binary, bias } => {
                tables::Mapping { start, length, bias: *bias, source: binary.source, generated: 0 }
            }
            Code::Generated { source, .. } => {
                tables::Mapping { start: 0, length: 0, bias: 0, source: *source, generated: 1 }
            }
            Code::Unreadable => return false,
        };
        let new = || InstalledSpace { token: Rc::downgrade(&space.token), mappings: Vec::new() };
        let installed = &mut self.spaces.entry(space.id()).or_insert_with(new).mappings;
        let is_same =
            |known: &tables::Mapping| (known.source, known.bias) == (value.source, value.bias);
        if installed
            .iter()
            .any(|(own, known)| is_same(known) && own.start <= range.start && range.end <= own.end)
        {
            return true;
        }
        // Generated code grows by merging with its neighbours, and a longer prefix would win.
        for (old, _) in
            installed.extract_if(.., |(own, _)| own.start < range.end && range.start < own.end)
        {
            self.tables.remove_mapping(space.id(), old);
        }
        installed.push((range.clone(), value));
        if !self.tables.add_mapping(space.id(), range, value) {
            self.remove_spaces(|_| true);
        }
        false
    }

    fn page(&mut self, source: u32, page: &Page, missed_at: Option<u64>) {
        let key = (source, page.range().start);
        if self.pages.get(&key).is_some_and(|given| missed_at.is_none_or(|missed| missed < *given))
        {
            return;
        }
        let mut rules = page.for_kernel();
        rules.iter_mut().for_each(|(_, rule)| *rule = self.unwind.allow(*rule));
        rules.dedup_by_key(|(_, rule)| *rule);
        self.tables.set_rules(source, key.1, &rules);
        if self.pages.len() >= 2 * self.tables.capacity.rule_parts as usize {
            self.pages.clear();
        }
        self.pages.insert(key, kernel::now());
    }
}

impl Installer {
    pub fn remove_unused(&mut self) {
        self.remove_spaces(|space| space.token.strong_count() == 0);
    }

    fn remove_spaces(&mut self, is_gone: impl Fn(&InstalledSpace) -> bool) {
        for (id, space) in self.spaces.extract_if(|_, space| is_gone(space)) {
            for (range, _) in space.mappings {
                self.tables.remove_mapping(id, range);
            }
        }
    }

    pub fn rules_fill(&self) -> f64 {
        (self.pages.len() as f64 / f64::from(self.tables.capacity.rule_parts)).min(1.0)
    }
}

impl Unwind {
    /// What becomes of a rule when only one method is allowed.
    pub(super) fn allow(self, rule: Rule) -> Rule {
        match (self, rule.kind) {
            (Self::Auto, _) | (_, Kind::AskAgent | Kind::Outermost) => rule,
            // A blind step from a function without a frame would skip its caller unnoticed.
            (Self::Fp, _) if rule.follows_frame_pointer() => Rule::FRAME_POINTER,
            (Self::Fp, _) => Rule::of(Kind::NoFramePointer),
            (Self::Dwarf, _) if matches!(rule.method, Method::Prologue | Method::FramePointer) => {
                Rule::of(Kind::NoUnwindInfo)
            }
            (Self::Dwarf, _) => rule,
        }
    }
}
