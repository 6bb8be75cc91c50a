//! The one writer of a store.

use std::fs::File;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, TransactionBehavior};

use super::interner::{Interner, RowsOf};
use super::intervals::{Interval, Tier, nanos, span_nanos};
use super::upkeep::{Retention, Upkeep};
use super::{Result, database};
use crate::profile::Profile;

pub struct Writer {
    connection: Connection,
    interner: Interner,
    upkeep: Upkeep,
    _lock: File,
}

impl Writer {
    /// Opens the store in `folder`, or creates it.
    pub fn open(folder: &Path, retention: Retention) -> Result<Self> {
        let lock = database::lock(folder)?;
        let mut connection = database::open_or_create(folder)?;
        connection.set_transaction_behavior(TransactionBehavior::Immediate);
        let upkeep = Upkeep::new(&connection, retention)?;
        Ok(Self { connection, interner: Interner::default(), upkeep, _lock: lock })
    }

    /// Stores `profile` as one interval: all of it or, on an error, none of it.
    pub fn append(&mut self, profile: &Profile) -> Result<()> {
        self.append_knowing(profile, &mut RowsOf::new(profile))
    }

    pub(super) fn append_knowing(&mut self, profile: &Profile, rows: &mut RowsOf) -> Result<()> {
        let mut interner = std::mem::take(&mut self.interner);
        let transaction = self.connection.transaction()?;
        let tally = interner.tally(&transaction, profile, rows)?;
        let sequence = transaction
            .prepare_cached("UPDATE sequence SET last = last + 1 RETURNING last")?
            .query_row([], |row| row.get(0))?;
        let header = &profile.header;
        let (start, recorded) =
            (nanos(header.start.unwrap_or(UNIX_EPOCH)), span_nanos(header.duration));
        let interval = Interval {
            id: 0,
            tier: Tier::Interval,
            first: sequence,
            last: sequence,
            start,
            end: start.saturating_add(recorded),
            recorded,
            mode: header.mode,
            period: span_nanos(header.period),
            lost: i64::try_from(header.lost).unwrap_or(i64::MAX),
            entries: 0,
        };
        interval.insert(&transaction, tally)?;
        transaction.commit()?;
        self.interner = interner;
        Ok(())
    }

    /// Sums up, coarsens and removes old data, if that is due, and says whether it was.
    pub fn maintain(&mut self, now: SystemTime) -> Result<bool> {
        self.upkeep.run(&self.connection, nanos(now), || self.interner = Interner::default())
    }

    /// Moves the log into the database and empties it, which also frees room on a full disk.
    pub fn checkpoint(&self) -> Result<()> {
        super::upkeep::checkpoint(&self.connection)
    }

    /// The size of the database, without its log.
    pub fn bytes(&self) -> Result<u64> {
        Ok(super::upkeep::Pages::of(&self.connection)?.bytes())
    }
}
