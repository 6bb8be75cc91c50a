//! All that differs by CPU.

mod x86_64;

pub use x86_64::*;

#[cfg(not(any(target_arch = "x86_64", target_arch = "bpf")))]
compile_error!("unwinder runs on x86-64 only");
