//! x86-64. Registers go by their DWARF numbers.

use crate::native::Registers;
use crate::rule::{Method, Rule, Saved};
use crate::trampoline::Template;
use crate::{Fault, Memory, opaque};

pub const REGISTER_COUNT: usize = 16;
/// rbx, which holds the CFA in `_dl_runtime_resolve` and in assembly that aligns its stack.
pub const BASE_POINTER: u8 = 3;
pub const FRAME_POINTER: u8 = 6;
pub const STACK_POINTER: u8 = 7;
pub const RETURN_ADDRESS_ON_ENTRY: Saved = Saved::below_cfa(1);
/// Whether each call moves the stack pointer.
pub const CALLS_PUSH: bool = true;
/// A leaf function may use this many bytes below the stack pointer.
pub const RED_ZONE: u64 = 128;
/// For code of which nothing is known.
pub const BLIND_STEP: Rule = Rule::FRAME_POINTER;
pub const LONGEST_TRAMPOLINE: usize = 16;

/// The kernel's `pt_regs`, which is also ptrace's `user_regs_struct` up to `ss`.
pub type KernelRegisters = [u64; 21];
/// The word of [`KernelRegisters`] that tells user mode from kernel mode.
pub const MODE_WORD: usize = 17;
pub const PC_WORD: usize = 16;
pub const STACK_POINTER_WORD: usize = 19;
pub const FRAME_POINTER_WORD: usize = 4;
/// The member of `task_struct` that holds the thread register.
pub const THREAD_REGISTER_MEMBER: &str = "thread.fsbase";

pub fn is_user_mode(mode_word: u64) -> bool {
    mode_word & 3 == 3
}

pub fn is_32_bit(saved: &KernelRegisters) -> bool {
    const USER32_CS: u16 = 0x23;
    saved[MODE_WORD] as u16 == USER32_CS
}

/// The address on which the thread waits, if it is in the `futex` system call.
pub fn futex_address(saved: &KernelRegisters) -> Option<u64> {
    const FUTEX: u64 = 202;
    (saved[15] == FUTEX).then_some(saved[14])
}

/// The thread's `pthread_t`.
#[inline(always)]
pub fn thread_pointer(register: u64, _robust_list: impl FnOnce() -> u64) -> u64 {
    register
}

/// Whether `id` is the `pthread_t` of the thread that has this [`thread_pointer`].
pub fn is_thread(thread_pointer: u64, id: u64) -> bool {
    thread_pointer == id
}

/// Return addresses are never signed.
pub fn address_bits() -> u32 {
    u64::BITS
}

#[inline(always)]
pub fn without_signature(return_address: u64, _: &impl Memory) -> u64 {
    return_address
}

pub fn load_registers(registers: &mut Registers, saved: &KernelRegisters) {
    const SLOTS: [usize; REGISTER_COUNT] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    for (value, slot) in registers.values.iter_mut().zip(SLOTS) {
        *value = saved[slot];
    }
    registers.interrupted_at(saved[PC_WORD]);
}

/// Steps over the `ucontext_t` at the stack pointer to the interrupted code.
pub fn leave_signal_frame(registers: &mut Registers, memory: &impl Memory) -> Result<(), Fault> {
    const GENERAL_REGISTERS: u64 = 40;
    const SLOTS: [u64; REGISTER_COUNT] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
    let saved = registers.stack_pointer().wrapping_add(GENERAL_REGISTERS);
    let pc = memory.field(saved, 16 * 8)?;
    for (value, slot) in registers.values.iter_mut().zip(SLOTS) {
        memory.read(saved.wrapping_add(slot * 8), bytemuck::bytes_of_mut(value))?;
    }
    registers.interrupted_at(pc);
    Ok(())
}

/// Whether a call instruction ends where the eight bytes in `before` end.
#[inline(never)]
pub fn ends_in_call(before: u64) -> bool {
    let byte = |back: u64| before >> (64 - 8 * back) & 0xff;
    // BPF compares only by branching, and Linux 6.1 would follow every combination of branches.
    let equal = |left: u64, right: u64| opaque((left ^ right).wrapping_sub(1)) >> 63;
    let pair = |back: u64, mask: u64, operand: u64| {
        equal(byte(back) << 8 | byte(back - 1) & mask, 0xff00 | operand)
    };
    // `ff /2`: the byte after the opcode holds the addressing mode, which sets the length.
    let indexed = |length: u64, mode: u64| pair(length, 0xff, mode << 6 | 0x14);
    let plain =
        |length: u64, mode: u64| pair(length, 0xf8, mode << 6 | 0x10) & !indexed(length, mode);
    let is_call = equal(byte(5), 0xe8)
        | pair(2, 0xf8, 0xd0)
        | plain(2, 0)
        | indexed(3, 0)
        | plain(3, 1)
        | indexed(4, 1)
        | pair(6, 0xff, 0x15)
        | plain(6, 2)
        | indexed(7, 2)
        | indexed(7, 0);
    opaque(is_call) != 0
}

/// CPython's perf trampolines: with and without a frame pointer, with and without `endbr64`.
pub fn trampoline_templates() -> [Template; 4] {
    let from_sp = |offset| Rule::offset(Method::TrampolineTemplate, STACK_POINTER, offset);
    let pushed = Rule { frame_pointer: Saved::below_cfa(2), ..from_sp(16) };
    let frameless: [(&[u8], Rule); 4] = [
        (&[0x48, 0x83, 0xec, 0x08], from_sp(8)),  // sub rsp, 8
        (&[0xff, 0xd1], from_sp(16)),             // call rcx
        (&[0x48, 0x83, 0xc4, 0x08], from_sp(16)), // add rsp, 8
        (&[0xc3], from_sp(8)),                    // ret
    ];
    let framed: [(&[u8], Rule); 5] = [
        (&[0x55], from_sp(8)),         // push rbp
        (&[0x48, 0x89, 0xe5], pushed), // mov rbp, rsp
        (&[0xff, 0xd1], pushed),       // call rcx
        (&[0x5d], pushed),             // pop rbp
        (&[0xc3], from_sp(8)),         // ret
    ];
    let endbr64: (&[u8], Rule) = (&[0xf3, 0x0f, 0x1e, 0xfa], from_sp(8));
    // The longer forms come first, as each ends in a shorter one.
    [
        Template::new([endbr64].into_iter().chain(framed)),
        Template::new([endbr64].into_iter().chain(frameless)),
        Template::new(framed),
        Template::new(frameless),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Image;

    fn ends_in(instruction: &[u8]) -> bool {
        let mut before = [0x90; 8];
        before[8 - instruction.len()..].copy_from_slice(instruction);
        ends_in_call(u64::from_le_bytes(before))
    }

    #[test]
    fn every_form_of_call_is_known() {
        let calls: [&[u8]; 10] = [
            &[0xe8, 1, 2, 3, 4],
            &[0xff, 0xd1],
            &[0x41, 0xff, 0xd4],
            &[0xff, 0x10],
            &[0xff, 0x14, 0x24],
            &[0xff, 0x50, 0x70],
            &[0xff, 0x54, 0x24, 8],
            &[0xff, 0x15, 1, 2, 3, 4],
            &[0xff, 0x94, 0x24, 1, 2, 3, 4],
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4],
        ];
        for call in calls {
            assert!(ends_in(call), "{call:x?}");
        }
    }

    #[test]
    fn jumps_and_returns_are_not_calls() {
        let others: [&[u8]; 5] =
            [&[0xe9, 1, 2, 3, 4], &[0xff, 0xe0], &[0xff, 0x25, 1, 2, 3, 4], &[0xc3], &[0xff, 0x50]];
        for other in others {
            assert!(!ends_in(other), "{other:x?}");
        }
    }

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
    fn each_instruction_of_each_trampoline_has_its_rule() {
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
