//! All that differs by CPU. The kernel program is built once for each.

#[cfg(any(target_arch = "aarch64", all(target_arch = "bpf", feature = "bpf-for-aarch64")))]
mod aarch64;
#[cfg(any(target_arch = "aarch64", all(target_arch = "bpf", feature = "bpf-for-aarch64")))]
pub use aarch64::*;

#[cfg(any(target_arch = "x86_64", all(target_arch = "bpf", not(feature = "bpf-for-aarch64"))))]
mod x86_64;
#[cfg(any(
    target_arch = "x86_64",
    all(target_arch = "bpf", not(feature = "bpf-for-aarch64"))
))]
pub use x86_64::*;

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64", target_arch = "bpf")))]
compile_error!("unwinder runs on x86-64 and aarch64 only");
