//! The shared walkers on real processes, without the kernel program and without privileges.

mod replay;
mod single_step;
mod tracee;
