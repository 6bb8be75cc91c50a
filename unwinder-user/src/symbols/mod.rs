//! Names for native, generated and kernel code.

pub mod cython;
mod debug_file;
mod generated;
mod kernel;
mod native;

pub use debug_file::find_debug_file;
pub use generated::{GeneratedCode, JitDump, PerfMap};
pub use kernel::KernelSymbols;
pub use native::FileSymbols;
