//! What can go wrong with a store.

use std::io;

use rusqlite::ErrorCode;

use super::database::FORMAT;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no store")]
    Missing,
    #[error("another agent is writing to it")]
    InUse,
    #[error("permission denied")]
    Denied,
    #[error("it belongs to user {0}")]
    Foreign(u32),
    #[error("it has format {0}, and this version of unwinder reads format {FORMAT}")]
    Format(i32),
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error("the disk is full")]
    Full,
    #[error(transparent)]
    Io(io::Error),
    #[error("{0}")]
    Engine(String),
}

impl Error {
    pub(super) fn damaged(what: impl ToString) -> Self {
        Self::Damaged(what.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::*;
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DiskFull), _) => Self::Full,
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _) => Self::damaged(error),
            (_, QueryReturnedNoRows) => Self::damaged("a row that another refers to is missing"),
            (_, FromSqlConversionFailure(..) | IntegralValueOutOfRange(..))
            | (_, InvalidColumnType(..) | Utf8Error(..)) => Self::damaged(error),
            _ => Self::Engine(error.to_string()),
        }
    }
}
