//! Reads the kernel's `task_struct`, at the offsets that the agent found in its BTF.

use aya_ebpf::helpers::generated as bpf;
use unwinder_common::arch::{self, KernelRegisters};
use unwinder_common::mix;

use crate::helpers::{read_kernel, read_kernel_into};
use crate::maps::settings;

const PF_EXITING: u32 = 4;
const PF_KTHREAD: u32 = 0x0020_0000;
/// The size of `struct upid`, and the place of its namespace.
const UPID_SIZE: u32 = 16;
const UPID_NAMESPACE: u32 = 8;
const MOST_NAMESPACE_LEVELS: u32 = 8;
const MOST_CGROUP_LEVELS: u64 = 32;

#[derive(Clone, Copy)]
pub struct Task(u64);

impl Task {
    pub fn at(address: u64) -> Self {
        Self(address)
    }

    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf::bpf_get_current_task() })
    }

    pub fn address(self) -> u64 {
        self.0
    }

    pub fn tid(self) -> u32 {
        match settings().pid_namespace {
            0 => read_kernel(self.0, settings().offsets.task_tid),
            _ => self.number_in_namespace(),
        }
    }

    pub fn name(self, name: &mut [u8; 16]) {
        read_kernel_into(self.0.wrapping_add(settings().offsets.task_name.into()), name);
    }

    pub fn is_runnable(self) -> bool {
        read_kernel::<u32>(self.0, settings().offsets.task_state) == 0
    }

    pub fn is_on_cpu(self) -> bool {
        read_kernel::<u8>(self.0, settings().offsets.task_on_cpu) != 0
    }

    pub fn will_run_user_code(self) -> bool {
        read_kernel::<u32>(self.0, settings().offsets.task_flags) & (PF_KTHREAD | PF_EXITING) == 0
    }

    /// In the agent's pid namespace; zero if it cannot see the task.
    pub fn pid(self) -> u32 {
        match settings().pid_namespace {
            0 => read_kernel(self.0, settings().offsets.task_pid),
            _ => Self(read_kernel(self.0, settings().offsets.task_leader)).number_in_namespace(),
        }
    }

    #[inline(never)]
    fn number_in_namespace(self) -> u32 {
        let settings = settings();
        let numbers: u64 = read_kernel(self.0, settings.offsets.task_numbers);
        let deepest: u32 = read_kernel(numbers, settings.offsets.numbers_level);
        for level in 1..=MOST_NAMESPACE_LEVELS {
            if level > deepest {
                break;
            }
            let upid = settings.offsets.numbers_array + level * UPID_SIZE;
            let namespace: u64 = read_kernel(numbers, upid + UPID_NAMESPACE);
            let inode: u32 = read_kernel(namespace, settings.offsets.namespace_inode);
            if inode == settings.pid_namespace {
                return read_kernel(numbers, upid);
            }
        }
        0
    }

    /// Not so for a kernel thread, nor in the middle of an exec or an exit.
    pub fn has_user_stack(self) -> bool {
        let offsets = &settings().offsets;
        let in_execve: u8 = read_kernel(self.0, offsets.task_in_execve_bit / 8);
        in_execve >> (offsets.task_in_execve_bit % 8) & 1 == 0
            && read_kernel::<u32>(self.0, offsets.task_flags) & PF_KTHREAD == 0
            && read_kernel::<u64>(self.0, offsets.task_mm) != 0
    }

    pub fn thread_pointer(self) -> u64 {
        let offsets = &settings().offsets;
        let robust_list = || match offsets.task_robust_list {
            0 => 0,
            offset => read_kernel(self.0, offset),
        };
        arch::thread_pointer(read_kernel(self.0, offsets.task_thread_register), robust_list)
    }

    /// The stack pointer with which the program started.
    pub fn main_stack_top(self) -> u64 {
        let offsets = &settings().offsets;
        read_kernel(read_kernel(self.0, offsets.task_mm), offsets.mm_stack_start)
    }

    pub fn is_last_thread(self) -> bool {
        let offsets = &settings().offsets;
        let signal = read_kernel(self.0, offsets.task_signal);
        read_kernel::<u32>(signal, offsets.signal_live_threads) == 0
    }
}

pub fn current_pid() -> u32 {
    match settings().pid_namespace {
        0 => (aya_ebpf::helpers::bpf_get_current_pid_tgid() >> 32) as u32,
        _ => Task::current().pid(),
    }
}

pub fn current_tid() -> u32 {
    match settings().pid_namespace {
        0 => aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32,
        _ => Task::current().number_in_namespace(),
    }
}

pub fn current_name(name: &mut [u8; 16]) {
    // SAFETY: the helper writes only `name`.
    unsafe { bpf::bpf_get_current_comm(name.as_mut_ptr().cast(), 16) };
}

/// The registers with which the current task left user mode.
pub fn current_user_registers(registers: &mut KernelRegisters) {
    // SAFETY: the helpers have no preconditions.
    let saved = unsafe { bpf::bpf_task_pt_regs(bpf::bpf_get_current_task_btf()) };
    read_kernel_into(saved as u64, registers);
}

/// A hash of where in its own code the current task has entered the kernel.
pub fn current_place() -> u32 {
    // SAFETY: the helpers have no preconditions.
    let saved = unsafe { bpf::bpf_task_pt_regs(bpf::bpf_get_current_task_btf()) };
    let first = arch::PC_WORD.min(arch::STACK_POINTER_WORD);
    let words: [u64; 4] = read_kernel(saved as u64, first as u32 * 8);
    let (pc, stack_pointer) =
        (words[arch::PC_WORD - first], words[arch::STACK_POINTER_WORD - first]);
    unwinder_common::opaque(mix(pc, stack_pointer << 20) >> 32) as u32
}

#[inline(never)]
pub fn current_is_under_cgroup(cgroup: u64) -> bool {
    // Unrolled, the loop would cost every start the verifier's time.
    for level in 0..unwinder_common::opaque(MOST_CGROUP_LEVELS) as i32 {
        // SAFETY: the helper has no preconditions.
        match unsafe { bpf::bpf_get_current_ancestor_cgroup_id(level) } {
            0 => break,
            ancestor if ancestor == cgroup => return true,
            _ => {}
        }
    }
    false
}
