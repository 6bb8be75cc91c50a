//! The store's blobs: protobuf messages that hold runs of frames and counts of samples.

use prost::Message;
use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::{Error, Result};

/// The id of a row.
pub type Id = i64;

/// Frames, root first.
#[derive(Message)]
pub struct Run {
    #[prost(int64, repeated, tag = "1")]
    pub frames: Vec<Id>,
}

/// One element a thread. A timeline needs no more than this.
#[derive(Message)]
struct Totals {
    #[prost(int64, repeated, tag = "1")]
    threads: Vec<Id>,
    #[prost(uint64, repeated, tag = "2")]
    samples: Vec<u64>,
}

#[derive(Message)]
struct Samples {
    #[prost(message, repeated, tag = "1")]
    threads: Vec<ThreadSamples>,
}

#[derive(Message)]
pub struct ThreadSamples {
    #[prost(int64, tag = "1")]
    pub thread: Id,
    /// Ascending stack ids, each as the step from the one before.
    #[prost(int64, repeated, tag = "2")]
    stack_steps: Vec<Id>,
    #[prost(uint64, repeated, tag = "3")]
    counts: Vec<u64>,
}

impl ThreadSamples {
    /// Each stack with its count.
    pub fn entries(&self) -> impl Iterator<Item = (Id, u64)> + '_ {
        self.stack_steps.iter().zip(&self.counts).scan(0, |stack: &mut Id, (&step, &count)| {
            *stack = stack.wrapping_add(step);
            Some((*stack, count))
        })
    }
}

/// Samples by thread and stack, on their way into a row.
#[derive(Default)]
pub struct Tally(FxHashMap<(Id, Id), u64>);

impl Tally {
    pub fn add(&mut self, thread: Id, stack: Id, count: u64) {
        let sum = self.0.entry((thread, stack)).or_default();
        *sum = sum.saturating_add(count);
    }

    pub fn entries(&self) -> usize {
        self.0.len()
    }

    pub fn insert(self, connection: &Connection, interval: Id) -> Result<()> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable();
        let (mut totals, mut samples) = (Totals::default(), Samples::default());
        for of_thread in entries.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let ((thread, _), _) = of_thread[0];
            let mut row = ThreadSamples { thread, ..Default::default() };
            let mut previous = 0;
            for &((_, stack), count) in of_thread {
                row.stack_steps.push(stack - std::mem::replace(&mut previous, stack));
                row.counts.push(count);
            }
            totals.threads.push(thread);
            totals.samples.push(row.counts.iter().fold(0, |sum, &n| n.saturating_add(sum)));
            samples.threads.push(row);
        }
        let mut insert = connection.prepare_cached("INSERT INTO counts VALUES (?, ?, ?)")?;
        insert.execute((interval, seal(&totals), seal(&samples)))?;
        Ok(())
    }
}

/// Each thread of an interval with its count of samples.
pub fn totals(
    connection: &Connection,
    interval: Id,
) -> Result<impl Iterator<Item = (Id, u64)> + use<>> {
    let totals: Totals = read(connection, "SELECT totals FROM counts WHERE id = ?", interval)?;
    Ok(totals.threads.into_iter().zip(totals.samples))
}

pub fn samples(connection: &Connection, interval: Id) -> Result<Vec<ThreadSamples>> {
    let samples: Samples = read(connection, "SELECT samples FROM counts WHERE id = ?", interval)?;
    Ok(samples.threads)
}

/// Adds a checksum, since SQLite would not notice a changed count.
fn seal(message: &impl Message) -> Vec<u8> {
    let mut bytes = message.encode_to_vec();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn read<M: Message + Default>(connection: &Connection, select: &str, interval: Id) -> Result<M> {
    let blob: Vec<u8> = connection.prepare_cached(select)?.query_row([interval], |r| r.get(0))?;
    match blob.split_last_chunk() {
        Some((bytes, &sum)) if crc32fast::hash(bytes) == u32::from_le_bytes(sum) => {
            M::decode(bytes).map_err(Error::damaged)
        }
        _ => Err(Error::damaged(format!("interval {interval} fails its checksum"))),
    }
}
