//! Recognises CPython's perf trampolines by the bytes around a pc.
//!
//! An arena can share a mapping with other generated code, so only the bytes prove anything.

use bytemuck::{NoUninit, Zeroable};

use crate::rule::{Kind, Rule};
use crate::{Memory, arch};

pub const LONGEST: usize = arch::LONGEST_TRAMPOLINE;
pub const SHORTEST: usize = 8;

/// The code that every slot of an arena repeats, and the rule at each byte of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Template {
    length: u64,
    /// The code, eight bytes at a time. Those that would reach past its end are the last eight.
    words: [u64; LONGEST / 8],
    rules: [Rule; LONGEST],
}

const _: () = assert!(size_of::<Template>() == 8 + LONGEST * 17);
// SAFETY: the fields have no uninitialised bytes, and the size shows that none lie between them.
unsafe impl NoUninit for Template {}

impl Template {
    /// From pieces of code with the rule that holds in each. Unless they make [`SHORTEST`] to
    /// [`LONGEST`] bytes, the template matches nothing.
    pub fn new<'a>(pieces: impl IntoIterator<Item = (&'a [u8], Rule)>) -> Self {
        let (mut template, mut last_word) = (Self::zeroed(), 0);
        for (code, rule) in pieces {
            for byte in code {
                let Some(slot) = template.rules.get_mut(template.length as usize) else {
                    return Self::zeroed();
                };
                *slot = rule;
                last_word = last_word >> 8 | u64::from(*byte) << 56;
                let unfinished = template.words.iter_mut().skip(template.length as usize / 8);
                unfinished.for_each(|word| *word = last_word);
                template.length += 1;
            }
        }
        if template.length < SHORTEST as u64 { Self::zeroed() } else { template }
    }

    /// The rule at `address`, if a copy of this template lies around it.
    pub fn rule_at(&self, memory: &impl Memory, address: u64) -> Option<Rule> {
        let mut rule = Rule::of(Kind::AskAgent);
        self.find_rule(memory, &address, &mut rule);
        (rule.kind != Kind::AskAgent).then_some(rule)
    }

    /// As [`Self::rule_at`], for the kernel, whose loops must keep their state in a map.
    #[inline(always)]
    pub fn find_rule<M: Memory>(&self, memory: &M, address: &u64, rule: &mut Rule) {
        M::repeat(self.length.min(LONGEST as u64) as u32, |offset| {
            let start = address.wrapping_sub(offset.into());
            let found = self.words.iter().enumerate().all(|(index, word)| {
                let at = self.length.wrapping_sub(8).min(8 * index as u64);
                memory.word(start.wrapping_add(at)) == Ok(*word)
            });
            if found {
                *rule = self.rules[offset as usize % LONGEST];
            }
            !found
        });
    }
}
