//! The registers of aarch64.

use std::io;

use bytemuck::Zeroable;
use unwinder_common::Memory;
use unwinder_common::arch::{self, KernelRegisters};
use unwinder_common::native::Registers;

use super::{Pid, register_set, robust_list};

const NT_ARM_TLS: i32 = 0x401;

/// With the thread pointer.
pub fn of_tracee(tid: Pid) -> io::Result<(KernelRegisters, u64)> {
    let mut saved: KernelRegisters = register_set(tid, libc::NT_PRSTATUS)?;
    // The stop has left a system call ready to start again, with its argument and its number.
    [saved[34], saved[35]] = [saved[0], saved[8]];
    Ok((saved, arch::thread_pointer(register_set(tid, NT_ARM_TLS)?, || robust_list(tid))))
}

/// The others are zero, and a step that needs one of them fails.
pub fn of_sleeper(saved: KernelRegisters, _first_argument: u64) -> Registers {
    let mut registers = Registers::zeroed();
    arch::load_registers(&mut registers, &saved);
    registers.forget(arch::LINK_REGISTER);
    registers
}

pub fn thread_pointer_of_sleeper(tid: Pid, _: &impl Memory) -> Option<u64> {
    Some(robust_list(tid)).filter(|list| *list != 0)
}
