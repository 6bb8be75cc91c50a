//! Why a file could not be read.

use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Io(io::Error),
    #[error("the file is cut short or damaged ({0}); copy or record it again")]
    Damaged(String),
    #[error(
        "{0}; the formats that can be read are pprof, folded text, the text of `perf script` and \
         perf.data"
    )]
    Foreign(String),
    #[error("past the limit of {0}; record for less time or at a lower rate, or split the file")]
    TooLarge(String),
    #[error("it holds no samples")]
    Empty,
}

impl Fault {
    pub(super) fn at(self, place: Place) -> ReadError {
        ReadError { place: Some(place), fault: self }
    }
}

/// A reader that finds a fault passes it through [`io::Error`].
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

/// In the unpacked content, if the file is gzipped.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Line(u64),
    Byte(u64),
}

#[derive(Debug, thiserror::Error)]
pub struct ReadError {
    pub place: Option<Place>,
    pub fault: Fault,
}

impl fmt::Display for ReadError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.place {
            Some(Place::Line(line)) => write!(out, "line {line}: {}", self.fault),
            Some(Place::Byte(byte)) => write!(out, "byte {byte}: {}", self.fault),
            None => self.fault.fmt(out),
        }
    }
}

impl From<Fault> for ReadError {
    fn from(fault: Fault) -> Self {
        Self { place: None, fault }
    }
}
