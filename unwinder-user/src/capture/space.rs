//! A process's executable mappings, and the name under which the kernel knows them.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use super::binary::Binary;
use crate::process::RegionMap;

/// A process with more mappings of code than this has the rest taken for no code at all.
const MOST_MAPPINGS: usize = 65_536;

#[derive(Clone)]
pub enum Code {
    File {
        binary: Rc<Binary>,
        bias: u64,
    },
    /// `has_rules` is set once the kernel holds rules under `source`.
    Generated {
        source: u32,
        has_rules: Rc<Cell<bool>>,
    },
    Unreadable,
}

impl Code {
    /// Whether what the kernel may know of `self` also holds for `new` at the same addresses.
    fn can_stand_for(&self, new: &Self) -> bool {
        match (self, new) {
            (Self::File { binary, bias }, Self::File { binary: other, bias: other_bias }) => {
                Rc::ptr_eq(binary, other) && bias == other_bias
            }
            (Self::Generated { has_rules, .. }, Self::Generated { .. }) => !has_rules.get(),
            // The kernel is never told of it.
            (Self::Unreadable, _) => true,
            _ => false,
        }
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub code: Code,
    /// If it took the place of other code: the first space to hold it, and when.
    pub replacement: Option<(u32, u64)>,
}

/// Rises with each new space. While a token lives, the kernel keeps the mappings under its id.
#[derive(Debug, PartialEq)]
pub struct SpaceToken(pub u32);

#[derive(Default)]
pub struct SpaceIds(u32);

impl SpaceIds {
    fn next(&mut self) -> Rc<SpaceToken> {
        self.0 = self.0.wrapping_add(1).max(1);
        Rc::new(SpaceToken(self.0))
    }
}

/// A clone is a forked child's: it shares the kernel's entries until either process maps code.
#[derive(Clone)]
pub struct Space {
    pub token: Rc<SpaceToken>,
    mappings: Rc<RegionMap<Mapping>>,
}

impl Space {
    pub fn new(ids: &mut SpaceIds) -> Self {
        Self { token: ids.next(), mappings: Rc::default() }
    }

    pub fn id(&self) -> u32 {
        self.token.0
    }

    pub fn get(&self, address: u64) -> Option<(Range<u64>, &Mapping)> {
        self.mappings.get(address)
    }

    pub fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.mappings.overlapping(0..u64::MAX).filter_map(|(_, mapping)| match &mapping.code {
            Code::File { binary, .. } => Some(&**binary),
            _ => None,
        })
    }

    pub fn is_generated(&self, address: u64) -> bool {
        matches!(self.get(address), Some((_, Mapping { code: Code::Generated { .. }, .. })))
    }

    pub fn map(&mut self, range: Range<u64>, code: Code, time: u64, ids: &mut SpaceIds) {
        let overlapped = || self.mappings.overlapping(range.clone());
        let replaces = overlapped().any(|(_, old)| !old.code.can_stand_for(&code));
        let is_known = |(old_range, old): (Range<u64>, &Mapping)| {
            let covers = old_range.start <= range.start && range.end <= old_range.end;
            covers && !matches!(old.code, Code::Unreadable)
        };
        if (!replaces && overlapped().any(is_known)) || self.mappings.len() >= MOST_MAPPINGS {
            return;
        }
        let earlier = overlapped().filter_map(|(_, old)| old.replacement).max();
        if replaces || Rc::strong_count(&self.token) > 1 {
            self.token = ids.next();
        }
        let replacement = if replaces { Some((self.id(), time)) } else { earlier };
        Rc::make_mut(&mut self.mappings).insert(range, Mapping { code, replacement });
    }

    /// Draws a new id, so that the kernel looks every rule up again.
    pub fn renew(&mut self, ids: &mut SpaceIds) {
        self.token = ids.next();
    }

    /// Whether a sample that the kernel took in space `id` used other code's rules at `address`.
    pub fn changed_since(&self, id: u32, address: u64) -> bool {
        let replacement = self.get(address).and_then(|(_, mapping)| mapping.replacement);
        replacement.is_some_and(|(first, _)| (first.wrapping_sub(id) as i32) > 0)
    }
}
