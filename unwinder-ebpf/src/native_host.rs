//! The kernel's side of the native walk: rules from the maps, through a cache.

use aya_ebpf::maps::lpm_trie::Key;
use unwinder_common::jit::Anchor;
use unwinder_common::native::{Host, NativeFrame, Registers};
use unwinder_common::python::Entry;
use unwinder_common::record::MOST_FRAMES;
use unwinder_common::rule::{Kind, PARTS_PER_PAGE, Rule};
use unwinder_common::tables::{BUILT_IN_TEMPLATES, Image, Mapping, MappingKey, RulePartKey};
use unwinder_common::{PAGE_SIZE, Stop, mix, opaque};

use crate::draft::{CACHED_MAPPINGS, CACHED_RULES, CachedRule, Draft};
use crate::helpers::{UserMemory, repeat};
use crate::maps::{MAPPINGS, RULES, TEMPLATES, value};

impl Host for Draft {
    #[inline(always)]
    fn rule(&mut self, registers: &Registers) -> Result<&Rule, Stop> {
        let (address, space) = (registers.instruction(), u64::from(self.image.space));
        // The optimiser would mask before the hash's last XOR, of which Linux 6.1 knows no bounds.
        let cached = &mut self.rules[opaque(mix(space, address) >> 32) as usize % CACHED_RULES];
        if cached.address != address || cached.space != space || cached.rule.kind == Kind::AskAgent
        {
            (cached.address, cached.space) = (address, space);
            let slot = opaque(mix(space, address >> 20) >> 32) as usize % CACHED_MAPPINGS;
            look_up(cached, &self.image, &mut self.mappings[slot]);
        }
        Ok(&cached.rule)
    }

    #[inline(always)]
    fn jit_anchor(&self) -> &Anchor {
        &self.image.jit
    }

    #[inline(always)]
    fn marker_above(&mut self, stack_pointer: u64) -> Option<u64> {
        let is_next = |entry: &Entry| entry.is_marker() && entry.address > stack_pointer;
        repeat(MOST_FRAMES, |_| {
            let passed = self.entry_at_cursor().is_some_and(|entry| !is_next(&entry));
            self.marker_cursor += u32::from(passed);
            passed
        });
        self.entry_at_cursor().map(|entry| entry.address)
    }

    #[inline(always)]
    fn push(&mut self, frame: NativeFrame) -> Result<(), Stop> {
        Draft::push(self, bytemuck::must_cast(frame))
    }
}

impl Draft {
    #[inline(always)]
    fn entry_at_cursor(&self) -> Option<Entry> {
        let entry = &self.record.frames[(self.marker_cursor % MOST_FRAMES) as usize];
        let is_python = self.marker_cursor < self.record.header.python_entries.into();
        is_python.then(|| bytemuck::must_cast(*entry))
    }
}

/// Fills in the rule for `cached.address`.
#[inline(never)]
fn look_up(cached: &mut CachedRule, image: &Image, (space, mapping): &mut (u32, Mapping)) {
    cached.rule.kind = Kind::AskAgent;
    if *space != image.space || cached.address.wrapping_sub(mapping.start) >= mapping.length {
        let key = Key::new(MappingKey::BITS, MappingKey::new(image.space, cached.address));
        let Some(found) = MAPPINGS.get(&key) else { return };
        (*space, *mapping) = (image.space, *found);
    }
    if mapping.generated != 0 {
        match_templates(cached, image);
        if cached.rule.kind != Kind::AskAgent {
            return;
        }
        if image.jit.return_address != 0 {
            cached.rule.kind = Kind::Jit;
        }
    }
    repeat(PARTS_PER_PAGE, |part| {
        let address = cached.address.wrapping_sub(mapping.bias);
        let key = RulePartKey { page: address & !(PAGE_SIZE - 1), source: mapping.source, part };
        match value(RULES.get_ptr(key)) {
            Some(rules) => cached.rule = *rules.rule_at((address % PAGE_SIZE) as u16),
            None if part != 0 => cached.rule.kind = Kind::AskAgent,
            None => {}
        }
        cached.rule.kind == Kind::NextPart
    });
}

/// The template from the process's own jitdump goes first.
#[inline(always)]
fn match_templates(cached: &mut CachedRule, image: &Image) {
    repeat(BUILT_IN_TEMPLATES + 1, |turn| {
        let index = if turn == 0 { image.template } else { turn - 1 };
        if let Some(template) = TEMPLATES.get(index).filter(|_| turn != 0 || index != 0) {
            template.find_rule(&UserMemory, &cached.address, &mut cached.rule);
        }
        cached.rule.kind == Kind::AskAgent
    });
}
