//! Removes the stacks, frames, threads, modules and names that no interval needs any more.

use prost::Message;
use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;

use super::counts::{self, Id, Run};
use super::{Error, Result, intervals};

/// Rows are visited in batches, one transaction each, to keep the log small.
const BATCH: usize = 1024;

/// A set of ids, at about a bit each.
#[derive(Default)]
struct Marks(FxHashMap<Id, u64>);

impl Marks {
    fn mark(&mut self, id: Id) {
        *self.0.entry(id >> 6).or_default() |= 1 << (id & 63);
    }

    fn has(&self, id: Id) -> bool {
        self.0.get(&(id >> 6)).is_some_and(|word| word & (1 << (id & 63)) != 0)
    }
}

/// A row goes only after all that refer to it, so the sweep may be cut short at any point.
pub fn sweep(connection: &Connection) -> Result<()> {
    let [mut threads, mut stacks, mut frames, mut modules, mut names]: [Marks; 5] =
        Default::default();
    for interval in intervals::select(connection, "", [])? {
        for samples in counts::samples(connection, interval.id)? {
            threads.mark(samples.thread);
            samples.entries().for_each(|(stack, _)| stacks.mark(stack));
        }
    }
    retain(connection, "stacks", &mut stacks, |row, stacks| {
        stacks.mark(row.get("callers")?);
        let run = row.get_ref("frames")?.as_blob().map_err(Error::damaged)?;
        Run::decode(run).map_err(Error::damaged)?.frames.into_iter().for_each(|id| frames.mark(id));
        Ok(())
    })?;
    let mut mark_names = |row: &Row, columns: &[&str]| {
        columns.iter().try_for_each(|&column| row.get(column).map(|id| names.mark(id)))?;
        Ok(())
    };
    retain(connection, "frames", &mut frames, |row, _| {
        modules.mark(row.get("module")?);
        mark_names(row, &["name", "file"])
    })?;
    retain(connection, "modules", &mut modules, |row, _| mark_names(row, &["path", "build_id"]))?;
    retain(connection, "threads", &mut threads, |row, _| {
        mark_names(row, &["labels", "process_name", "name"])
    })?;
    retain(connection, "names", &mut names, |_, _| Ok(()))
}

/// From the highest id down, shows each marked row to `keep`, and deletes the others.
fn retain(
    connection: &Connection,
    table: &str,
    marks: &mut Marks,
    mut keep: impl FnMut(&Row, &mut Marks) -> Result<()>,
) -> Result<()> {
    let select = format!("SELECT * FROM {table} WHERE id < ? ORDER BY id DESC LIMIT {BATCH}");
    let mut select = connection.prepare(&select)?;
    let mut delete = connection.prepare(&format!("DELETE FROM {table} WHERE id = ?"))?;
    let mut below = Id::MAX;
    loop {
        let transaction = connection.unchecked_transaction()?;
        let mut unused = Vec::new();
        let mut seen = 0;
        let mut rows = select.query([below])?;
        while let Some(row) = rows.next()? {
            (below, seen) = (row.get(0)?, seen + 1);
            if marks.has(below) { keep(row, marks)? } else { unused.push(below) }
        }
        drop(rows);
        unused.into_iter().try_for_each(|id| delete.execute([id]).map(drop))?;
        transaction.commit()?;
        if seen < BATCH {
            return Ok(());
        }
    }
}
