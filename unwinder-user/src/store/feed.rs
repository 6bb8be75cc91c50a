//! The intervals that one destination has not been sent yet, in order of writing.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::loader::Loader;
use super::sum::{Detail, sum};
use super::{Filter, Result, database, intervals};
use crate::profile::Profile;

pub struct Feed {
    connection: Connection,
    destination: String,
    sent: i64,
    saved: i64,
}

pub struct Unsent {
    pub profile: Profile,
    /// How many intervals before this one were removed or summed up before they could be sent.
    pub missed: u64,
    last: i64,
}

impl Feed {
    /// A destination that is new to the store starts at its end, so no history leaves by surprise.
    pub fn open(folder: &Path, destination: &str) -> Result<Self> {
        let connection = database::open(folder, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // The writer owns the log's size.
        connection.pragma_update(None, "wal_autocheckpoint", 0)?;
        let add = "INSERT OR IGNORE INTO exports SELECT ?, last FROM sequence";
        connection.execute(add, [destination])?;
        let find = "SELECT last FROM exports WHERE destination = ?";
        let sent = connection.query_row(find, [destination], |row| row.get(0))?;
        Ok(Self { connection, destination: destination.into(), sent, saved: sent })
    }

    pub fn peek(&self) -> Result<Option<Unsent>> {
        let snapshot = self.connection.unchecked_transaction()?;
        let clause = "WHERE last > ? AND tier IN ('interval', 'minute') ORDER BY last LIMIT 1";
        let Some(row) = intervals::select(&snapshot, clause, [self.sent])?.pop() else {
            return Ok(None);
        };
        Ok(Some(Unsent {
            profile: sum(
                &snapshot,
                Loader::new(&snapshot, &Filter::default()),
                &[row],
                Detail::default(),
            )?,
            missed: (row.first - self.sent - 1).max(0) as u64,
            last: row.last,
        }))
    }

    /// Moves on. A restart sends the interval again unless [`Self::save`] succeeds first.
    pub fn advance(&mut self, past: &Unsent) {
        self.sent = past.last;
    }

    pub fn save(&mut self) -> Result<()> {
        if self.saved != self.sent {
            let sql = "UPDATE exports SET last = ? WHERE destination = ?";
            self.connection.prepare_cached(sql)?.execute((self.sent, &self.destination))?;
            self.saved = self.sent;
        }
        Ok(())
    }

    /// How many intervals wait.
    pub fn backlog(&self) -> Result<u64> {
        let mut select = self.connection.prepare_cached("SELECT last FROM sequence")?;
        Ok(select.query_row([], |row| row.get::<_, i64>(0))?.abs_diff(self.sent))
    }
}
