//! The registers of x86-64.

use std::io;
use std::mem::offset_of;

use bytemuck::Zeroable;
use libc::user_regs_struct as Saved;
use unwinder_common::Memory;
use unwinder_common::arch::{self, KernelRegisters};
use unwinder_common::native::Registers;

use super::{Pid, register_set, robust_list};

/// The C library's description of a thread is no larger than this.
const LARGEST_THREAD_BLOCK: u64 = 2048;

/// With the thread pointer.
pub fn of_tracee(tid: Pid) -> io::Result<(KernelRegisters, u64)> {
    let words: [u64; size_of::<Saved>() / 8] = register_set(tid, libc::NT_PRSTATUS)?;
    Ok((std::array::from_fn(|index| words[index]), words[offset_of!(Saved, fs_base) / 8]))
}

/// The others are zero, and a step that needs one of them fails. `vfork` keeps its return address
/// in the register of the first argument.
pub fn of_sleeper(mut saved: KernelRegisters, first_argument: u64) -> Registers {
    saved[offset_of!(Saved, rdi) / 8] = first_argument;
    let mut registers = Registers::zeroed();
    arch::load_registers(&mut registers, &saved);
    registers
}

/// The thread's block starts with its own address in its first and third word.
pub fn thread_pointer_of_sleeper(tid: Pid, memory: &impl Memory) -> Option<u64> {
    const ALIGNMENT: u64 = 64;
    let list = robust_list(tid);
    (0..LARGEST_THREAD_BLOCK / ALIGNMENT)
        .map_while(|step| (list & !(ALIGNMENT - 1)).checked_sub(step * ALIGNMENT))
        .find(|start| memory.word(*start) == Ok(*start) && memory.field(*start, 16) == Ok(*start))
}
