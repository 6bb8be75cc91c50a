//! A thread's registers, as ptrace and /proc give them.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod cpu;

use std::io;

use bytemuck::Pod;

pub use self::cpu::{of_sleeper, of_tracee, thread_pointer_of_sleeper};
use super::Pid;

/// One of the sets of registers of a tracee that is stopped.
fn register_set<T: Pod>(tid: Pid, set: i32) -> io::Result<T> {
    let mut value = T::zeroed();
    let mut place = libc::iovec { iov_base: (&raw mut value).cast(), iov_len: size_of::<T>() };
    // SAFETY: the request writes only `value`, for which any bytes are valid, and its length.
    match unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, set as usize, &raw mut place) } {
        0 => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}

/// glibc gives the kernel the address of a list in each thread's block. Zero if there is none.
fn robust_list(tid: Pid) -> u64 {
    let (mut list, mut size) = (0_u64, 0_usize);
    // SAFETY: the call writes one word to each of the two.
    unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut list, &raw mut size) };
    list
}
