//! pprof: gzipped protocol buffers.

mod encode;
mod messages;

pub use encode::encode;
