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
/// A leaf function may use this many bytes below the stack pointer.
pub const RED_ZONE: u64 = 128;

/// The kernel's `pt_regs`, which is also ptrace's `user_regs_struct` up to `ss`.
pub type KernelRegisters = [u64; 21];
/// The word of [`KernelRegisters`] that tells user mode from kernel mode.
pub const MODE_WORD: usize = 17;
/// The stack pointer is the third word after it.
pub const PC_WORD: usize = 16;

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
}
