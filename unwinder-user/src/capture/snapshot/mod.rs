//! The stacks of a process now, without the kernel program.
