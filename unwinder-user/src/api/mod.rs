//! What other programs may use. Its types wrap the inner ones, which are free to change.

mod profile;
mod recorder;

use std::fmt;

pub use profile::{Format, Frame, FrameKind, Profile, Stack};
pub use recorder::Recorder;

/// Why a profile could not be recorded.
#[derive(Debug)]
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

impl Error {
    fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}
