//! Loads and attaches the kernel program, and talks to it.

mod btf;
mod cpus;
mod load;
mod programs;
mod records;
mod side_band;
mod tables;

use std::io;

pub use cpus::Cpus;
pub use load::{Kernel, Plan, Scope, load};
pub use programs::Programs;
pub use records::{Record, Records, Sample};
pub use side_band::{Change, Event};
pub use tables::Tables;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this process may not load BPF programs or sample the CPUs")]
    NotPermitted,
    #[error("kernel.perf_event_paranoid is {0}, so sampling the CPUs takes CAP_SYS_ADMIN")]
    Paranoid(i32),
    #[error("the kernel's type information (/sys/kernel/btf/vmlinux) cannot be read")]
    NoBtf(#[source] io::Error),
    #[error("the kernel has no {0}")]
    Lacks(String),
    #[error("the kernel's verifier refused the program {program}")]
    Refused { program: &'static str, log: String },
    #[error("the kernel allows at most {0} samples a second")]
    RateTooHigh(u32),
    #[error("cannot {0}")]
    Other(&'static str, #[source] Box<dyn std::error::Error + Send + Sync>),
}

/// A value under /proc/sys/kernel.
pub fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// Higher levels are the distributions' own, at which their kernels can ignore CAP_PERFMON.
pub const HIGHEST_UPSTREAM_PARANOIA: i32 = 2;

impl Error {
    /// For `map_err`. A refusal anywhere among the causes means missing privileges.
    fn trying<E: std::error::Error + Send + Sync + 'static>(
        to: &'static str,
    ) -> impl Fn(E) -> Self {
        move |error| {
            let mut causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |cause| {
                    cause.source()
                });
            let is_refusal = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
            if causes.any(|cause| cause.downcast_ref().is_some_and(is_refusal)) {
                return Self::NotPermitted;
            }
            Self::Other(to, Box::new(error))
        }
    }
}

/// The clock of the kernel's records, in nanoseconds.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
