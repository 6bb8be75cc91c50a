//! aarch64. Registers go by their DWARF numbers.

use crate::native::Registers;
use crate::rule::{Kind, Method, Rule, Saved};
use crate::trampoline::Template;
use crate::{Fault, Memory, opaque};

pub const REGISTER_COUNT: usize = 32;
/// x19, the first that a callee keeps, which holds the CFA in assembly that aligns its stack.
pub const BASE_POINTER: u8 = 19;
pub const FRAME_POINTER: u8 = 29;
pub const LINK_REGISTER: u8 = 30;
pub const STACK_POINTER: u8 = 31;
pub const RETURN_ADDRESS_ON_ENTRY: Saved = Saved::in_register(LINK_REGISTER);
/// Even a function that calls can have no frame: libffi's borrows a part of its caller's.
pub const CALLS_PUSH: bool = false;
pub const RED_ZONE: u64 = 0;
/// For code of which nothing is known. A frame record can lie anywhere in its frame, so the frame
/// pointer does not tell the caller's stack pointer, without which the next step would go astray.
pub const BLIND_STEP: Rule = Rule::of(Kind::NoUnwindInfo);
pub const LONGEST_TRAMPOLINE: usize = 32;

/// The kernel's `pt_regs`, up to the number of the system call. ptrace gives all but the last two.
pub type KernelRegisters = [u64; 36];
/// The word of [`KernelRegisters`] that tells user mode from kernel mode.
pub const MODE_WORD: usize = 33;
pub const PC_WORD: usize = 32;
pub const STACK_POINTER_WORD: usize = 31;
pub const FRAME_POINTER_WORD: usize = 29;
/// The member of `task_struct` that holds the thread register.
pub const THREAD_REGISTER_MEMBER: &str = "thread.uw.tp_value";

pub fn is_user_mode(mode_word: u64) -> bool {
    mode_word & 0xf == 0
}

pub fn is_32_bit(saved: &KernelRegisters) -> bool {
    saved[MODE_WORD] & 0x10 != 0
}

/// The address on which the thread waits, if it is in the `futex` system call.
pub fn futex_address(saved: &KernelRegisters) -> Option<u64> {
    const FUTEX: u32 = 98;
    (saved[35] as u32 == FUTEX).then_some(saved[34])
}

/// An address a little above the thread's `pthread_t`.
///
/// The thread register is at a distance that changes with each release of glibc, and the kernel's
/// copy of it is stale from an exec until the next switch. glibc's list of robust mutexes has
/// neither fault. musl seldom registers one, but keeps the register close.
#[inline(always)]
pub fn thread_pointer(register: u64, robust_list: impl FnOnce() -> u64) -> u64 {
    match robust_list() {
        0 => register,
        list => list,
    }
}

/// Whether `id` is the `pthread_t` of the thread that has this [`thread_pointer`].
pub fn is_thread(thread_pointer: u64, id: u64) -> bool {
    // About twice the distance in either library, and less than that between two threads' blocks.
    thread_pointer.wrapping_sub(id) < 512 && id != 0
}

/// The bits of a return address above these may hold its signature.
pub fn address_bits() -> u32 {
    #[cfg(target_arch = "aarch64")]
    {
        // Bit 55 is clear in a user address.
        let mut address = u64::MAX >> 9;
        // SAFETY: `xpaclri` changes only the link register, and is a no-op on a CPU that cannot sign.
        unsafe { core::arch::asm!("hint 7", inout("lr") address, options(pure, nomem, nostack)) };
        address.count_ones()
    }
    #[cfg(not(target_arch = "aarch64"))]
    u64::BITS
}

/// Removing a signature that is not there does no harm, so rules do not track where one is.
#[inline(always)]
pub fn without_signature(return_address: u64, memory: &impl Memory) -> u64 {
    return_address & u64::MAX.wrapping_shr(u64::BITS.wrapping_sub(memory.address_bits()))
}

pub fn load_registers(registers: &mut Registers, saved: &KernelRegisters) {
    for (value, saved) in registers.values.iter_mut().zip(saved) {
        *value = opaque(*saved);
    }
    registers.interrupted_at(saved[PC_WORD]);
}

/// Steps over the `siginfo_t` and `ucontext_t` at the stack pointer to the interrupted code.
pub fn leave_signal_frame(registers: &mut Registers, memory: &impl Memory) -> Result<(), Fault> {
    const GENERAL_REGISTERS: u64 = 312;
    let saved = registers.stack_pointer().wrapping_add(GENERAL_REGISTERS);
    let pc = memory.field(saved, 32 * 8)?;
    memory.read(saved, bytemuck::bytes_of_mut(&mut registers.values))?;
    registers.interrupted_at(pc);
    Ok(())
}

/// Whether a call instruction ends where the eight bytes in `before` end.
#[inline(never)]
pub fn ends_in_call(before: u64) -> bool {
    let instruction = (before >> 32) as u32;
    // `bl`; and `blr`, with or without authentication.
    instruction >> 26 == 0b10_0101 || instruction & 0xfeff_f000 == 0xd63f_0000
}

/// CPython's perf trampolines: plain, signing with either key, and with a landing pad.
pub fn trampoline_templates() -> [Template; 4] {
    let bare = Rule::offset(Method::TrampolineTemplate, STACK_POINTER, 0);
    let pushed = Rule {
        cfa_offset: 16,
        return_address: Saved::below_cfa(1),
        frame_pointer: Saved::below_cfa(2),
        ..bare
    };
    let body: [(&[u8], Rule); 4] = [
        (&[0xfd, 0x7b, 0xbf, 0xa9], bare),   // stp x29, x30, [sp, #-16]!
        (&[0xfd, 0x03, 0x00, 0x91], pushed), // mov x29, sp
        (&[0x60, 0x00, 0x3f, 0xd6], pushed), // blr x3
        (&[0xfd, 0x7b, 0xc1, 0xa8], pushed), // ldp x29, x30, [sp], #16
    ];
    let ret: (&[u8], Rule) = (&[0xc0, 0x03, 0x5f, 0xd6], bare);
    let around = |first: &[u8], last: &[u8]| {
        Template::new([(first, bare)].into_iter().chain(body).chain([(last, bare), ret]))
    };
    // The longer forms come first, as one of them ends in the shortest.
    [
        around(&[0x3f, 0x23, 0x03, 0xd5], &[0xbf, 0x23, 0x03, 0xd5]), // paciasp, autiasp
        around(&[0x7f, 0x23, 0x03, 0xd5], &[0xff, 0x23, 0x03, 0xd5]), // pacibsp, autibsp
        around(&[0x5f, 0x24, 0x03, 0xd5], &[]),                       // bti c
        around(&[], &[]),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Image;

    #[test]
    fn calls_are_told_from_jumps_and_returns() {
        let ends_in = |instruction: u64| ends_in_call(instruction << 32 | 0x9400_0001);
        // bl, bl backwards, blr x3, blraaz x8, blrab x8, x9
        assert!(
            [0x9400_0010, 0x97ff_fff0, 0xd63f_0060, 0xd63f_091f, 0xd73f_0d09].map(ends_in)
                == [true; 5]
        );
        // b, br x17, ret, retaa, nop
        assert!(
            [0x1400_0010, 0xd61f_0220, 0xd65f_03c0, 0xd65f_0bff, 0xd503_201f].map(ends_in)
                == [false; 5]
        );
    }

    #[test]
    fn each_instruction_of_each_trampoline_has_its_rule() {
        let body = [0xa9bf_7bfd_u32, 0x9100_03fd, 0xd63f_0060, 0xa8c1_7bfd];
        let forms: [(&[u32], &[u32], &[i32]); 4] = [
            (&[], &[], &[0, 16, 16, 16, 0]),
            (&[0xd503_245f], &[], &[0, 0, 16, 16, 16, 0]),
            (&[0xd503_233f], &[0xd503_23bf], &[0, 0, 16, 16, 16, 0, 0]),
            (&[0xd503_237f], &[0xd503_23ff], &[0, 0, 16, 16, 16, 0, 0]),
        ];
        for (first, last, offsets) in forms {
            let slot = [first, &body, last, &[0xd65f_03c0, 0]].concat();
            let mut memory = Image::default();
            memory.bytes(0x1000, bytemuck::cast_slice(&slot.repeat(3)));
            let rule = |index: usize| {
                let at = 0x1000 + 4 * (slot.len() + index) as u64;
                trampoline_templates().iter().find_map(|template| template.rule_at(&memory, at))
            };
            let found: Vec<_> = (0..).map_while(rule).map(|rule| rule.cfa_offset).collect();
            assert_eq!(found, offsets);
        }
    }
}
