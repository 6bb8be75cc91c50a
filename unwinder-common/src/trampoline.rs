//! Recognises CPython's perf trampolines by the bytes around a pc.
//!
//! An arena can share a mapping with other generated code, so only the bytes prove anything.

use bytemuck::{NoUninit, Zeroable};

use crate::Memory;
use crate::rule::{Kind, Rule};

pub const LONGEST: usize = 16;
pub const SHORTEST: usize = 8;

/// The code that every slot of an arena repeats, and the rule at each byte of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Template {
    length: u64,
    /// The first and the last eight bytes, which together are all of them.
    head: u64,
    tail: u64,
    rules: [Rule; LONGEST],
}

const _: () = assert!(size_of::<Template>() == 24 + LONGEST * 16);
// SAFETY: the fields have no uninitialised bytes, and the size shows that none lie between them.
unsafe impl NoUninit for Template {}

impl Template {
    /// From pieces of code with the rule that holds in each. Unless they make [`SHORTEST`] to
    /// [`LONGEST`] bytes, the template matches nothing.
    pub fn new<'a>(pieces: impl IntoIterator<Item = (&'a [u8], Rule)>) -> Self {
        let mut template = Self::zeroed();
        for (code, rule) in pieces {
            for byte in code {
                let Some(slot) = template.rules.get_mut(template.length as usize) else {
                    return Self::zeroed();
                };
                *slot = rule;
                template.length += 1;
                template.tail = template.tail >> 8 | u64::from(*byte) << 56;
                if template.length == SHORTEST as u64 {
                    template.head = template.tail;
                }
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
            let last_word = start.wrapping_add(self.length).wrapping_sub(8);
            let found =
                memory.word(start) == Ok(self.head) && memory.word(last_word) == Ok(self.tail);
            if found {
                *rule = self.rules[offset as usize % LONGEST];
            }
            !found
        });
    }
}

#[cfg(test)]
mod tests {
    use crate::arch::trampoline_templates;
    use crate::testing::Image;

    /// The CFA's distance from the stack pointer at each instruction of the second slot.
    fn offsets(code: &[u8], stride: usize, instructions: &[u64]) -> Vec<Option<i32>> {
        let mut slot = code.to_vec();
        slot.resize(stride, 0);
        let mut memory = Image::default();
        memory.bytes(0x1000, &slot.repeat(3));
        let templates = trampoline_templates();
        let rule = |at| templates.iter().find_map(|template| template.rule_at(&memory, at));
        let at = |offset| rule(0x1000 + stride as u64 + offset).map(|rule| rule.cfa_offset);
        instructions.iter().map(at).collect()
    }

    #[test]
    fn each_instruction_of_each_form_has_its_rule() {
        let frameless = [0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3];
        let framed = [0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3];
        let with_endbr64 = |code: &[u8]| [&[0xf3, 0x0f, 0x1e, 0xfa], code].concat();
        assert_eq!(offsets(&frameless, 11, &[0, 4, 6, 10]), [8, 16, 16, 8].map(Some));
        assert_eq!(offsets(&framed, 32, &[0, 1, 4, 6, 7]), [8, 16, 16, 16, 8].map(Some));
        let found = offsets(&with_endbr64(&frameless), 15, &[0, 4, 8, 10, 14]);
        assert_eq!(found, [8, 8, 16, 16, 8].map(Some));
        let found = offsets(&with_endbr64(&framed), 32, &[0, 4, 5, 8, 10, 11]);
        assert_eq!(found, [8, 8, 16, 16, 16, 8].map(Some));
    }

    #[test]
    fn padding_and_other_code_match_nothing() {
        assert_eq!(
            offsets(&[0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3], 32, &[8, 31]),
            [None; 2]
        );
        assert_eq!(
            offsets(&[0x55, 0x48, 0x89, 0xe5, 0xff, 0xd2, 0x5d, 0xc3], 32, &[0, 4]),
            [None; 2]
        );
    }
}
