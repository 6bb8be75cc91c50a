//! Names for native, generated and kernel code.

mod debug_file;
mod generated;
mod kernel;
mod native;
mod tidy;

pub use debug_file::find_debug_file;
pub use generated::{GeneratedCode, JitDump, PerfMap};
pub use kernel::KernelSymbols;
pub use native::FileSymbols;
