//! Derives rules for aarch64 code that has none, by following it backwards from each return.
//!
//! Whatever a function has done, its way out undoes it, so no function's start need be known.

mod instruction;
mod way_out;

use std::collections::VecDeque;

use unwinder_common::arch::LINK_REGISTER;
use unwinder_common::rule::{Kind, Rule};

use self::instruction::{Flow, Instruction, Word};
use self::way_out::WayOut;
use super::{Row, Start};
use crate::elf::{ElfFile, Section};

/// A way out may lead through this many bytes of other code on either side.
pub const MARGIN: u64 = 16 << 10;
/// `mov x8, 139; svc 0`: the way back from a signal handler.
const SIGRETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
/// `stp x16, x30, [sp, -16]!`, which the head of a PLT leaves for the dynamic linker to undo.
const PLT_PUSH: u32 = 0xa9bf_7bf0;
const PLT_JUMP: u32 = 0xd61f_0220;
const PLT_HEAD: u64 = 32;
const LONGEST_STUB: usize = 6;

fn words(code: &[u8]) -> Vec<u32> {
    code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect()
}

/// Rules for `code` at `address`. Where rows overlap, the first holds. A function that starts at
/// `entry` has no caller.
pub fn derive(code: &[u8], address: u64, _: Start, entry: u64) -> Vec<Row> {
    let unaligned = address.wrapping_neg() % 4;
    let words = words(code.get(unaligned as usize..).unwrap_or_default());
    let at = |index: usize| address.saturating_add(unaligned + 4 * index as u64);
    let instructions: Vec<_> = words.iter().map(|word| Word(*word).decode()).collect();
    let mut rows = Vec::new();
    for index in (0..words.len()).filter(|index| words[*index..].starts_with(&SIGRETURN)) {
        let range = at(index).saturating_sub(1)..at(index + 2).saturating_add(1);
        rows.push(Row { range, rule: Rule::of(Kind::Signal), function: Some(at(index)) });
    }
    if let Some(first) = (0..words.len()).find(|index| at(*index) == entry) {
        let straight = instructions[first..].iter().take_while(|it| it.flow == Flow::Next).count();
        let range = entry..at(first + straight + 1);
        rows.push(Row { range, rule: Rule::of(Kind::Outermost), function: Some(entry) });
    }
    let mut ways = ways_to_returns(&instructions);
    add_stubs(&mut ways, &words, &instructions);
    for (index, way) in ways.iter().enumerate() {
        let Some(rule) = way.as_ref().and_then(WayOut::rule) else { continue };
        match rows.last_mut() {
            Some(last) if (last.range.end, last.rule) == (at(index), rule) => {
                last.range.end = at(index + 1);
            }
            _ => rows.push(Row { range: at(index)..at(index + 1), rule, function: None }),
        }
    }
    rows
}

/// Any one way out is as true as another, so each instruction takes the shortest.
fn ways_to_returns(instructions: &[Instruction]) -> Vec<Option<WayOut>> {
    let (mut ways, mut pending) = (vec![None; instructions.len()], VecDeque::new());
    let mut edges = Vec::new();
    for (from, instruction) in instructions.iter().enumerate() {
        let distances = match instruction.flow {
            Flow::Next | Flow::Call => [Some(1), None],
            Flow::Jump(distance) => [Some(distance), None],
            Flow::Branch(distance) => [Some(distance), Some(1)],
            Flow::JumpTo(_) | Flow::Trap => [None; 2],
            Flow::ReturnTo(register) => {
                ways[from] = Some(WayOut::new(register, 0));
                pending.push_back(from);
                [None; 2]
            }
        };
        let targets = distances.into_iter().flatten();
        edges.extend(targets.map(|distance| (from.wrapping_add_signed(distance as isize), from)));
    }
    edges.sort_unstable();
    while let Some(next) = pending.pop_front() {
        let first = edges.partition_point(|(to, _)| *to < next);
        for &(_, from) in edges[first..].iter().take_while(|(to, _)| *to == next) {
            if ways[from].is_none() {
                ways[from] = ways[next].and_then(|way| way.before(&instructions[from]));
                pending.extend(ways[from].map(|_| from));
            }
        }
    }
    ways
}

/// A PLT entry, a linker's veneer and their like make a constant address and jump to it. Any other
/// jump to a register may stay inside its function.
fn add_stubs(ways: &mut [Option<WayOut>], words: &[u32], instructions: &[Instruction]) {
    for (jump, instruction) in instructions.iter().enumerate() {
        let Flow::JumpTo(register) = instruction.flow else { continue };
        let straight = instructions[..jump].iter().rev().take_while(|it| it.flow == Flow::Next);
        let stub = jump - straight.take(LONGEST_STUB - 1).count()..jump;
        let makes_address = |word: &u32| {
            let (word, register) = (Word(*word), u32::from(register));
            word.is(0xffc0_03ff, 0x9100_0210) && register / 2 == 8 // add x16, x16, constant
                || word.is(0xff00_001f, 0x5800_0000 | register) // ldr, literal
                || word.is(0xff80_001f, 0xf280_0000 | register) // movk
        };
        if !words[stub.clone()].iter().rev().take(2).any(makes_address) {
            continue;
        }
        let pushed = if words[stub.clone()].contains(&PLT_PUSH) { 16 } else { 0 };
        ways[jump] = Some(WayOut::new(LINK_REGISTER, pushed));
        for index in stub.rev() {
            ways[index] = ways[index + 1].and_then(|way| way.before(&instructions[index]));
        }
    }
}

/// No prologue is read here, as the stack pointer is the base of nearly every table's rule.
pub fn frame_size(_: &[u8]) -> Option<u64> {
    None
}

/// Whether `code` ends within a few instructions after the system call `clone` or `clone3`.
pub fn follows_clone(code: &[u8]) -> bool {
    const SVC: u32 = 0xd400_0001;
    /// `mov x8, 220` and `mov x8, 435`.
    const NUMBERS: [u32; 2] = [0xd280_1b88, 0xd280_3668];
    let words = words(code);
    let Some(call) = words.iter().rposition(|word| *word == SVC) else { return false };
    words.len() - call <= 6 && words[..call].iter().any(|word| NUMBERS.contains(word))
}

/// The start of the entry around `address`. Entries with a landing pad or a check are longer.
pub fn stub_start(elf: &ElfFile, plt: &Section, address: u64) -> u64 {
    let code = words(&elf.read(plt.address, PLT_HEAD + 16).unwrap_or_default());
    let head = if code.iter().take(2).any(|word| *word == PLT_PUSH) { PLT_HEAD } else { 0 };
    let size = if code.get(head as usize / 4 + 3) == Some(&PLT_JUMP) { 16 } else { 24 };
    (address - plt.address).checked_sub(head).map_or(plt.address, |offset| address - offset % size)
}

/// The GOT slot through which the PLT entry in `code`, at `address`, jumps.
pub fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    const LANDING_PAD: u32 = 0xd503_245f;
    let words = words(code);
    let skipped = usize::from(words.first() == Some(&LANDING_PAD));
    let [page, load] = words[skipped..].first_chunk()?.map(Word);
    // adrp x16, page; ldr x17, [x16, offset]
    (page.is(0x9f00_001f, 0x9000_0010) && load.is(0xffc0_03ff, 0xf940_0211)).then(|| {
        let pages = page.signed(5, 19) << 2 | i64::from(page.bits(29, 2));
        let own_page = address.wrapping_add(4 * skipped as u64) & !0xfff;
        own_page.wrapping_add_signed((pages << 12) + i64::from(load.bits(10, 12) * 8))
    })
}

#[cfg(test)]
mod tests {
    use unwinder_common::rule::Place;

    use super::*;

    const RET: u32 = 0xd65f_03c0;
    const IN_LINK: Place = Place::InRegister(LINK_REGISTER);

    /// The CFA and the return address at each instruction.
    fn rules(code: &[u32]) -> Vec<Option<(u8, i32, Place)>> {
        let rows = derive(bytemuck::cast_slice(code), 0x1000, Start::Unknown, 0);
        let rule = |index| {
            let rule = rows.iter().find(|row| row.range.contains(&(0x1000 + 4 * index)))?.rule;
            Some((rule.cfa_register, rule.cfa_offset, rule.return_address.place()))
        };
        (0..code.len() as u64).map(rule).collect()
    }

    #[test]
    fn a_frame_of_variable_size_is_found_through_the_register_that_undoes_it() {
        let code = [
            0xa9be_7bfd, // stp x29, x30, [sp, -32]!
            0x9100_03fd, // mov x29, sp
            0xcb20_63ff, // sub sp, sp, x0
            0x9400_0100, // bl
            0x9100_03bf, // mov sp, x29
            0xa8c2_7bfd, // ldp x29, x30, [sp], 32
            RET,
        ];
        let (by_sp, by_fp) = ((31, 32, Place::AtCfa(-24)), (29, 32, Place::AtCfa(-24)));
        let expected = [(31, 0, IN_LINK), by_sp, by_fp, by_fp, by_fp, by_sp, (31, 0, IN_LINK)];
        assert_eq!(rules(&code), expected.map(Some));
    }

    #[test]
    fn a_frame_of_unknown_size_gets_no_rule() {
        // sub sp, sp, x0; nop; add sp, sp, x0
        let found = rules(&[0xcb20_63ff, 0xd503_201f, 0x8b20_63ff, RET]);
        assert_eq!(found, [None, None, None, Some((31, 0, IN_LINK))]);
    }

    #[test]
    fn a_call_that_does_not_return_does_not_lead_into_the_next_function() {
        // stp x29, x30, [sp, -32]!; bl
        assert_eq!(rules(&[0xa9be_7bfd, 0x9400_0100, RET])[..2], [None; 2]);
    }

    #[test]
    fn a_plt_has_rules_but_a_jump_table_is_no_way_out() {
        let entry = [0xb000_2e10, 0xf940_0611, 0x9100_2210, PLT_JUMP];
        let offsets = rules(&[&[PLT_PUSH], &entry[..], &entry].concat());
        assert_eq!(offsets, [0, 16, 16, 16, 16, 0, 0, 0, 0].map(|size| Some((31, size, IN_LINK))));
        assert_eq!(stub_slot(bytemuck::cast_slice(&entry), 0x41_f100), Some(0x9e_0008));
        // adr x1, table; add x0, x1, w0, sxtb 2; br x0
        assert_eq!(rules(&[0x1000_0061, 0x8b20_8820, 0xd61f_0000]), [None; 3]);
    }

    #[test]
    fn any_bytes_end_without_a_panic() {
        let mut rows = 0;
        for seed in 0..300 {
            let word = |index: u64| unwinder_common::mix(seed, index * 977) as u32;
            let code: Vec<_> =
                (0..512).map(|at| if at % 16 == 0 { RET } else { word(at) }).collect();
            rows +=
                derive(bytemuck::cast_slice(&code), u64::MAX - seed * 9, Start::Unknown, 0).len();
        }
        assert!(rows > 0);
    }
}
