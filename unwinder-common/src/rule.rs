//! Compact unwind rules, and the pages of them that the agent gives to the kernel.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::{arch, opaque};

/// Where a step's rule came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(u8)]
pub enum Method {
    /// No step was taken from the frame.
    None = 0,
    Dwarf,
    FramePointer,
    TrampolineJitdump,
    TrampolineTemplate,
    JitRecovery,
    Prologue,
    /// The frame pointer, from CPython's JIT code.
    JitFramePointer,
}

impl Method {
    pub const ALL: [Self; 8] = [
        Self::None,
        Self::Dwarf,
        Self::FramePointer,
        Self::TrampolineJitdump,
        Self::TrampolineTemplate,
        Self::JitRecovery,
        Self::Prologue,
        Self::JitFramePointer,
    ];
}

/// How to find a frame's CFA: the stack pointer that its caller had before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(u8)]
pub enum Kind {
    /// Only the agent can take this step.
    AskAgent = 0,
    /// The register plus the offset.
    Offset,
    /// The word at the register plus the offset, plus the addend.
    Indirect,
    /// A lazy-binding PLT entry, which has pushed a word from byte `cfa_addend` of its 16 on.
    Plt,
    /// The frame that the kernel pushed to run a signal handler.
    Signal,
    /// Generated code that may be CPython's JIT code.
    Jit,
    /// The thread's first frame.
    Outermost,
    NoUnwindInfo,
    NoFramePointer,
    LostRegister,
    /// The page's rules go on in its next part.
    NextPart,
}

/// Where a function keeps its caller's value of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Unchanged,
    Lost,
    AtCfa(i16),
    AtFramePointer(i16),
    AtStackPointer(i16),
    InRegister(u8),
}

/// A [`Place`] in two bytes: offsets are whole words, which leaves three bits for the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Saved(i16);

impl Saved {
    pub const UNCHANGED: Self = Self(0);
    pub const LOST: Self = Self(1);

    /// `None` if the offset is not a whole number of words.
    pub const fn new(place: Place) -> Option<Self> {
        let (offset, variant) = match place {
            Place::Unchanged => (0, 0),
            Place::Lost => (0, 1),
            Place::AtCfa(offset) => (offset, 2),
            Place::AtFramePointer(offset) => (offset, 3),
            Place::AtStackPointer(offset) => (offset, 4),
            Place::InRegister(register) => (register as i16 * 8, 5),
        };
        if offset % 8 == 0 { Some(Self(offset | variant)) } else { None }
    }

    /// The given number of words below the CFA.
    pub const fn below_cfa(words: i16) -> Self {
        Self((words * -8) | 2)
    }

    pub const fn in_register(register: u8) -> Self {
        Self((register as i16 * 8) | 5)
    }

    pub fn place(self) -> Place {
        let offset = self.0 & !7;
        match self.0 & 7 {
            0 => Place::Unchanged,
            2 => Place::AtCfa(offset),
            3 => Place::AtFramePointer(offset),
            4 => Place::AtStackPointer(offset),
            5 => Place::InRegister((offset >> 3) as u8),
            _ => Place::Lost,
        }
    }
}

/// How to step from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(C, align(8))]
pub struct Rule {
    pub cfa_offset: i32,
    pub cfa_addend: i16,
    pub return_address: Saved,
    pub frame_pointer: Saved,
    /// [`arch::BASE_POINTER`].
    pub base_pointer: Saved,
    pub cfa_register: u8,
    pub kind: Kind,
    pub method: Method,
    /// Whether the step counts only if it lands just after a call.
    pub needs_proof: bool,
}

const _: () = assert!(size_of::<Rule>() == 16);

impl Rule {
    /// The CFA is `register` plus `offset`, and the function has saved nothing.
    pub const fn offset(method: Method, register: u8, offset: i32) -> Self {
        Self {
            cfa_offset: offset,
            cfa_addend: 0,
            return_address: arch::RETURN_ADDRESS_ON_ENTRY,
            frame_pointer: Saved::UNCHANGED,
            base_pointer: Saved::UNCHANGED,
            cfa_register: register,
            kind: Kind::Offset,
            method,
            needs_proof: false,
        }
    }

    /// A rule that has no operands.
    pub const fn of(kind: Kind) -> Self {
        let method = if matches!(kind, Kind::Signal) { Method::Dwarf } else { Method::None };
        Self { kind, ..Self::offset(method, 0, 0) }
    }

    /// Follows the frame pointer, in code of which nothing else is known.
    pub const FRAME_POINTER: Self = Self {
        return_address: Saved::below_cfa(1),
        frame_pointer: Saved::below_cfa(2),
        base_pointer: Saved::LOST,
        needs_proof: true,
        ..Self::offset(Method::FramePointer, arch::FRAME_POINTER, 16)
    };

    /// Whether the frame pointer alone would take this step.
    pub fn follows_frame_pointer(&self) -> bool {
        let steps = |rule: &Self| {
            (rule.kind, rule.cfa_register, rule.cfa_offset, rule.return_address, rule.frame_pointer)
        };
        steps(self) == steps(&Self::FRAME_POINTER)
    }
}

pub const RULES_PER_PART: usize = 128;
/// A page with more rules than fit in this many parts leaves the rest to the agent.
pub const PARTS_PER_PAGE: u32 = 8;

/// Rules for one page of code, or for a part of it. Each holds up to the start of the next.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct RulePart {
    starts: [u16; RULES_PER_PART],
    rules: [Rule; RULES_PER_PART],
}

const _: () = assert!(size_of::<RulePart>() == RULES_PER_PART * 18);
// SAFETY: the fields have no uninitialised bytes, and the size shows that none lie between them.
unsafe impl NoUninit for RulePart {}

impl RulePart {
    /// Splits a page's rules, given with their rising offsets in the page, into parts.
    pub fn split(rules: &[(u16, Rule)]) -> impl Iterator<Item = Self> {
        const OWN: usize = RULES_PER_PART - 1;
        rules.chunks(OWN).zip(1..=PARTS_PER_PAGE as usize).map(move |(own, number)| {
            let more =
                if number < PARTS_PER_PAGE as usize { Kind::NextPart } else { Kind::AskAgent };
            let link = rules.get(number * OWN).map(|(start, _)| (*start, Rule::of(more)));
            let mut part = Self { starts: [u16::MAX; RULES_PER_PART], ..Self::zeroed() };
            for (index, (start, rule)) in own.iter().copied().chain(link).enumerate() {
                part.starts[index] = start;
                part.rules[index] = rule;
            }
            part
        })
    }

    pub fn rule_at(&self, offset: u16) -> &Rule {
        let mut index = 0;
        let mut half = RULES_PER_PART / 2;
        while half > 0 {
            // No branch, so that the verifier has one path to follow and not 128.
            let start = self.starts[(index + half) % RULES_PER_PART];
            let reached = opaque(u64::from(start).wrapping_sub(u64::from(offset) + 1)) >> 63;
            // The optimiser would make this an OR, of which Linux 6.1 knows no bounds.
            index = opaque(index as u64 + half as u64 * reached) as usize;
            half /= 2;
        }
        &self.rules[index % RULES_PER_PART]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_survive_packing() {
        for place in [
            Place::Unchanged,
            Place::Lost,
            Place::AtCfa(-32768),
            Place::AtFramePointer(0),
            Place::AtStackPointer(32760),
            Place::InRegister(5),
        ] {
            assert_eq!(Saved::new(place).unwrap().place(), place);
        }
        assert_eq!(Saved::new(Place::AtCfa(-12)), None);
    }

    #[test]
    fn every_offset_of_a_dense_page_finds_its_rule() {
        let rule = |index: u16| Rule::offset(Method::Dwarf, 7, index.into());
        let rules: Vec<_> = (0..1366).map(|index| (index * 3, rule(index))).collect();
        let parts: Vec<_> = RulePart::split(&rules).collect();
        for offset in 0..4096 {
            let mut found = parts.iter().map(|part| *part.rule_at(offset));
            let found = found.find(|rule| rule.kind != Kind::NextPart).unwrap();
            let fits = offset / 3 < 127 * PARTS_PER_PAGE as u16;
            assert_eq!(found, if fits { rule(offset / 3) } else { Rule::of(Kind::AskAgent) });
        }
    }
}
