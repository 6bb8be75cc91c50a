//! Derives rules for x86-64 code that has none, by following each function from its prologue.

mod machine;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
};
use unwinder_common::rule::{Kind, Rule};

use self::machine::Machine;
use super::{Row, Start};
use crate::elf::{ElfFile, Section};

/// Decoding starts at a boundary that is known, so it takes in no other code.
pub const MARGIN: u64 = 0;
/// `mov rax, 15; syscall`: the way back from a signal handler.
const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// Bounds the work on any input, in instructions followed for each byte of code.
const EFFORT: usize = 8;

/// Rules for `code` at `address`. Where rows overlap, the first holds. A function that starts at
/// `entry` has no caller.
pub fn derive(code: &[u8], address: u64, start: Start, entry: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    for (offset, _) in code.windows(SIGRETURN.len()).enumerate().filter(|(_, at)| *at == SIGRETURN)
    {
        let at = address.wrapping_add(offset as u64);
        let range = at.saturating_sub(1)..at.saturating_add(SIGRETURN.len() as u64 + 1);
        rows.push(Row { range, rule: Rule::of(Kind::Signal), function: Some(at) });
    }
    let mut sweep = Sweep {
        decoder: Decoder::with_ip(64, code, address, DecoderOptions::NONE),
        info: InstructionInfoFactory::new(),
        address,
        effort: code.len() * EFFORT,
        known: BTreeMap::new(),
        called: called(code, address),
    };
    let (mut next, mut switch) = (address, None);
    while let Some(at) = sweep.next_unknown(next, start == Start::Function && next == address) {
        let as_function = (Rc::new(Machine::on_entry(at == entry)), at);
        let is_called = sweep.called.contains(&at);
        // A function that never returns has no way out to prove it.
        let is_prologue = at.is_multiple_of(16) && sweep.decode(at).is_some_and(saves_register);
        let is_certain =
            at == entry || is_called || is_prologue || (start == Start::Function && at == address);
        // Code that no branch reaches is another function, or a case of the last jump table.
        let guesses = match start {
            _ if is_called => [Some(as_function), None],
            Start::Function if switch.is_some() => [switch.clone(), None],
            _ => [Some(as_function), switch.clone()],
        };
        next = at.saturating_add(1);
        for (machine, function) in guesses.into_iter().flatten() {
            let found = sweep
                .follow(at, machine.clone(), false)
                .or_else(|| sweep.follow(at, machine, true));
            let Some(found) = found.filter(|found| is_certain || found.is_proven) else { continue };
            let function = if start == Start::Function { address } else { function };
            switch = found.switch.map(|machine| (machine, function)).or(switch);
            for (at, (end, machine)) in found.reached {
                extend(&mut rows, at..end, machine.rule(), function);
                sweep.known.insert(at, (end, machine));
            }
            next = at;
            break;
        }
        if next != at {
            next = sweep.decode(at).map_or(next, |skipped| skipped.next_ip());
        }
    }
    rows
}

fn saves_register(instruction: Instruction) -> bool {
    use iced_x86::Register::{R12, R13, R14, R15, RBP, RBX};
    instruction.mnemonic() == Mnemonic::Push
        && [RBX, RBP, R12, R13, R14, R15].contains(&instruction.op0_register())
}

fn called(code: &[u8], address: u64) -> BTreeSet<u64> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions.filter(Instruction::is_call_near).map(|call| call.near_branch_target()).collect()
}

fn extend(rows: &mut Vec<Row>, range: std::ops::Range<u64>, rule: Option<Rule>, function: u64) {
    let (rule, function) = (rule.unwrap_or(Rule::of(Kind::NoUnwindInfo)), Some(function));
    match rows.last_mut() {
        Some(last)
            if (last.range.end, last.rule, last.function) == (range.start, rule, function) =>
        {
            last.range.end = range.end;
        }
        _ => rows.push(Row { range, rule, function }),
    }
}

/// For each instruction, its end and what is known before it.
type States = BTreeMap<u64, (u64, Rc<Machine>)>;

struct Sweep<'a> {
    decoder: Decoder<'a>,
    info: InstructionInfoFactory,
    address: u64,
    effort: usize,
    known: States,
    /// The targets of calls. One function never runs on into another, as after a call that
    /// does not return.
    called: BTreeSet<u64>,
}

#[derive(Default)]
struct Found {
    reached: States,
    /// Whether some way out agrees with the frame that was assumed on the way in.
    is_proven: bool,
    /// The state at an indirect jump.
    switch: Option<Rc<Machine>>,
}

impl Sweep<'_> {
    fn decode(&mut self, at: u64) -> Option<Instruction> {
        self.effort = self.effort.checked_sub(1)?;
        self.decoder.set_position(at.checked_sub(self.address)?.try_into().ok()?).ok()?;
        self.decoder.set_ip(at);
        self.decoder.can_decode().then(|| self.decoder.decode())
    }

    /// The first instruction from `at` on that is neither known nor padding.
    fn next_unknown(&mut self, mut at: u64, take_padding: bool) -> Option<u64> {
        loop {
            if let Some((_, (end, _))) =
                self.known.range(..=at).next_back().filter(|(_, (end, _))| *end > at)
            {
                at = *end;
                continue;
            }
            let instruction = self.decode(at)?;
            let is_zeros = instruction.code() == iced_x86::Code::Add_rm8_r8;
            at = match instruction.mnemonic() {
                _ if take_padding => return Some(at),
                Mnemonic::Nop | Mnemonic::Int3 => instruction.next_ip(),
                _ if is_zeros || instruction.is_invalid() => at.checked_add(1)?,
                _ => return Some(at),
            };
        }
    }

    /// Follows every branch from `start`. `None` if a way out contradicts `machine`.
    /// With `ends_at_padding`, a call that padding follows is taken not to return.
    fn follow(&mut self, start: u64, machine: Rc<Machine>, ends_at_padding: bool) -> Option<Found> {
        let mut found = Found::default();
        found.reached.insert(start, (start, machine));
        let mut pending = BTreeSet::from([start]);
        while let Some(at) = pending.pop_first() {
            let instruction = self.decode(at).filter(|instruction| !instruction.is_invalid())?;
            let (end, before) = found.reached.get_mut(&at)?;
            *end = instruction.next_ip();
            let before = before.clone();
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            let successors = match instruction.flow_control() {
                FlowControl::Return if before.is_balanced() == Some(false) => return None,
                FlowControl::Return | FlowControl::IndirectBranch => {
                    found.is_proven |= before.is_balanced() == Some(true);
                    if instruction.flow_control() == FlowControl::IndirectBranch
                        && !instruction.is_ip_rel_memory_operand()
                    {
                        found.switch = Some(before);
                    }
                    continue;
                }
                FlowControl::Exception | FlowControl::Interrupt => continue,
                _ if instruction.mnemonic() == Mnemonic::Hlt => continue,
                FlowControl::Call
                    if ends_at_padding
                        && self
                            .decode(next)
                            .is_some_and(|after| after.mnemonic() == Mnemonic::Nop) =>
                {
                    continue;
                }
                FlowControl::UnconditionalBranch => [Some(target), None],
                FlowControl::ConditionalBranch => [Some(target), Some(next)],
                _ => [Some(next), None],
            };
            let mut after = (*before).clone();
            after.execute(&instruction, &mut self.info);
            let after = if after == *before { before } else { Rc::new(after) };
            for successor in successors.into_iter().flatten() {
                if successor != start && self.called.contains(&successor) {
                    found.is_proven |= successor == target && after.is_balanced() == Some(true);
                } else if let Some((_, known)) = self.known.get(&successor) {
                    found.is_proven |= known.rule().is_some() && known.rule() == after.rule();
                } else if successor.wrapping_sub(self.address) >= self.decoder.max_position() as u64
                {
                    found.is_proven |= successor == target && after.is_balanced() == Some(true);
                } else if let Some((_, seen)) = found.reached.get_mut(&successor) {
                    if *seen != after && Rc::make_mut(seen).meet(&after) {
                        pending.insert(successor);
                    }
                } else {
                    found.reached.insert(successor, (successor, after.clone()));
                    pending.insert(successor);
                }
            }
        }
        Some(found)
    }
}

/// The distance from the stack pointer up to the CFA, after the prologue that starts `code`.
pub fn frame_size(code: &[u8]) -> Option<u64> {
    let (mut machine, mut info) = (Machine::on_entry(false), InstructionInfoFactory::new());
    let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    for instruction in instructions.take_while(|next| next.flow_control() == FlowControl::Next) {
        machine.execute(&instruction, &mut info);
    }
    machine.frame_size()?.try_into().ok()
}

/// Whether `code` ends within a few instructions after the system call `clone` or `clone3`.
pub fn follows_clone(code: &[u8]) -> bool {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    /// `mov eax, 56`, `mov eax, 435`, and musl's `mov al, 56`.
    const NUMBERS: [&[u8]; 3] = [&[0xb8, 56, 0, 0, 0], &[0xb8, 0xb3, 1, 0, 0], &[0xb0, 56]];
    let Some(call) = code.windows(2).rposition(|bytes| bytes == SYSCALL) else { return false };
    let is_set = |number: &&[u8]| code[..call].windows(number.len()).any(|bytes| bytes == *number);
    code.len() - call <= 16 && NUMBERS.iter().any(is_set)
}

/// The start of the entry around `address`.
pub fn stub_start(_: &ElfFile, plt: &Section, address: u64) -> u64 {
    address - (address - plt.address) % if plt.entry_size == 8 { 8 } else { 16 }
}

/// The GOT slot through which the PLT entry in `code`, at `address`, jumps.
pub fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let jump = instructions.find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)?;
    (jump.mnemonic() == Mnemonic::Jmp && jump.is_ip_rel_memory_operand())
        .then(|| jump.ip_rel_memory_address())
}

#[cfg(test)]
mod tests {
    use unwinder_common::rule::Saved;

    use super::*;

    const RBX: u8 = 3;
    const RBP: u8 = 6;
    const RSP: u8 = 7;

    /// The rule at the start of each instruction.
    fn rules(instructions: &[&[u8]], start: Start) -> Vec<Option<Rule>> {
        let rows = derive(&instructions.concat(), 0x1000, start, 0);
        let mut at = 0x1000;
        let rule = |instruction: &&[u8]| {
            let row = rows.iter().find(|row| row.range.contains(&at));
            at += instruction.len() as u64;
            row.map(|row| row.rule).filter(|rule| rule.kind != Kind::NoUnwindInfo)
        };
        instructions.iter().map(rule).collect()
    }

    fn cfas(instructions: &[&[u8]], start: Start) -> Vec<Option<(u8, i32)>> {
        let cfa = |rule: Option<Rule>| rule.map(|rule| (rule.cfa_register, rule.cfa_offset));
        rules(instructions, start).into_iter().map(cfa).collect()
    }

    #[test]
    fn a_kernel_that_aligns_its_stack_is_followed_through_the_register_that_keeps_the_old_one() {
        let code: [&[u8]; 10] = [
            &[0x48, 0x83, 0xec, 0x60],              // sub rsp, 96
            &[0x48, 0x89, 0x1c, 0x24],              // mov [rsp], rbx
            &[0x48, 0x89, 0xe3],                    // mov rbx, rsp
            &[0x48, 0x81, 0xe4, 0, 0xf0, 255, 255], // and rsp, -4096
            &[0x48, 0xff, 0xcf],                    // dec rdi
            &[0x75, 0xfb],                          // jnz -5
            &[0x48, 0x89, 0xdc],                    // mov rsp, rbx
            &[0x48, 0x8b, 0x1c, 0x24],              // mov rbx, [rsp]
            &[0x48, 0x83, 0xc4, 0x60],              // add rsp, 96
            &[0xc3],
        ];
        let (sp, bx) = ((RSP, 104), (RBX, 104));
        let expected = [(RSP, 8), sp, sp, sp, bx, bx, bx, sp, sp, (RSP, 8)].map(Some);
        assert_eq!(cfas(&code, Start::Function), expected);
        assert_eq!(rules(&code, Start::Function)[4].unwrap().base_pointer, Saved::below_cfa(13));
    }

    #[test]
    fn functions_without_symbols_are_found_after_each_other() {
        let code: [&[u8]; 9] = [
            &[0x90],
            &[0x53],
            &[0x5b],
            &[0xc3],
            &[0xcc],
            &[0x55],
            &[0x48, 0x89, 0xe5],
            &[0xc9],
            &[0xc3],
        ];
        let sp = |offset| Some((RSP, offset));
        let expected = [None, sp(8), sp(16), sp(8), None, sp(8), sp(16), Some((RBP, 16)), sp(8)];
        assert_eq!(cfas(&code, Start::Unknown), expected);
    }

    #[test]
    fn a_call_that_does_not_return_does_not_lead_into_the_next_function() {
        // push rbx; call the next function; push rbp; pop rbp; ret
        let code: [&[u8]; 5] = [&[0x53], &[0xe8, 0, 0, 0, 0], &[0x55], &[0x5d], &[0xc3]];
        assert_eq!(
            cfas(&code, Start::Function),
            [8, 16, 8, 16, 8].map(|offset| Some((RSP, offset)))
        );
    }

    #[test]
    fn a_function_that_never_returns_is_known_by_its_prologue() {
        // push r13; call rbx
        assert_eq!(
            cfas(&[&[0x41, 0x55], &[0xff, 0xd3]], Start::Unknown),
            [Some((RSP, 8)), Some((RSP, 16))]
        );
    }

    #[test]
    fn padding_after_a_call_ends_a_function_that_would_else_contradict_itself() {
        // push rbx; call far away; nop; and another function: ret
        let code: [&[u8]; 4] = [&[0x53], &[0xe8, 0, 0, 1, 0], &[0x90], &[0xc3]];
        assert_eq!(
            cfas(&code, Start::Unknown),
            [Some((RSP, 8)), Some((RSP, 16)), None, Some((RSP, 8))]
        );
    }

    #[test]
    fn a_frame_of_unknown_size_gets_no_rule() {
        // sub rsp, rdi; nop; add rsp, rdi; ret
        let code: [&[u8]; 4] = [&[0x48, 0x29, 0xfc], &[0x90], &[0x48, 0x01, 0xfc], &[0xc3]];
        assert_eq!(cfas(&code, Start::Function), [Some((RSP, 8)), None, None, None]);
    }

    #[test]
    fn the_middle_of_a_function_is_not_taken_for_its_start() {
        // dec rdi; pop rbx; ret
        assert_eq!(cfas(&[&[0x48, 0xff, 0xcf], &[0x5b], &[0xc3]], Start::Unknown)[..2], [None; 2]);
    }

    #[test]
    fn only_the_instructions_just_after_clone_are_a_new_threads_first() {
        // mov eax, NUMBER; syscall; and some nops
        let after = |number: u32, nops| {
            follows_clone(
                &[&[0xb8][..], &number.to_le_bytes(), &[15, 5], &vec![0x90; nops]].concat(),
            )
        };
        assert!(after(56, 0) && after(435, 7));
        assert!(!after(57, 0) && !after(435, 20) && !follows_clone(&[0xb8, 56, 0, 0, 0]));
    }

    #[test]
    fn any_bytes_end_without_a_panic() {
        let mut rows = 0;
        for seed in 0..300 {
            let code: Vec<u8> =
                (0..512).map(|index| unwinder_common::mix(seed, index * 977) as u8).collect();
            rows += derive(&code, 0x1000, Start::Unknown, 0).len();
        }
        assert!(rows > 0);
    }
}
