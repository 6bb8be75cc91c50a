//! Names for native and generated code.

pub mod cython;
mod debug_file;
mod demangle;
mod generated;
mod native;

pub use debug_file::find_debug_file;
pub use generated::{GeneratedCode, JitDump, PerfMap};
pub use native::FileSymbols;
