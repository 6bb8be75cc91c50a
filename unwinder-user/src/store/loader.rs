//! Turns rows back into a profile, reading only the names, frames and stacks that it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;

use super::counts::{self, Id, Run};
use super::intervals::{Interval, span, time};
use super::spelling::parse_kind;
use super::{Error, Filter, Result};
use crate::profile::{
    Frame, FrameId, Header, Module, Process, Profile, Sample, StackId, Text, Thread, ThreadId,
};

/// Valid within one transaction, since a sweep frees ids for other rows.
pub struct Loader<'a> {
    connection: &'a Connection,
    filter: &'a Filter,
    profile: Profile,
    names: FxHashMap<Id, Text>,
    modules: FxHashMap<Id, Arc<Module>>,
    frames: FxHashMap<Id, FrameId>,
    stacks: FxHashMap<Id, StackId>,
    labels: FxHashMap<Id, BTreeMap<Text, Text>>,
    processes: FxHashMap<(Id, u32, Id), Arc<Process>>,
    threads: FxHashMap<Id, Option<ThreadId>>,
    /// If threads are not told apart: the one that stands for each set of labels and name.
    anonymous: Option<FxHashMap<(Id, Id), Option<ThreadId>>>,
}

impl<'a> Loader<'a> {
    pub fn new(connection: &'a Connection, filter: &'a Filter) -> Self {
        Self {
            connection,
            filter,
            profile: Profile::default(),
            names: FxHashMap::default(),
            modules: FxHashMap::default(),
            frames: FxHashMap::default(),
            stacks: FxHashMap::from_iter([(0, StackId::EMPTY)]),
            labels: FxHashMap::default(),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            anonymous: None,
        }
    }

    /// With `keep` false, drops pids and threads as a summary does, which is faster.
    pub fn keeping_threads(self, keep: bool) -> Self {
        Self { anonymous: (!keep).then(FxHashMap::default), ..self }
    }

    /// The sum of `rows`, which are of one mode. Counts are in the shortest of their periods.
    /// Samples keep the times of their rows if `is_timed`.
    pub fn load(mut self, rows: &[Interval], is_timed: bool) -> Result<Profile> {
        let Some((first, later)) = rows.split_first() else { return Ok(self.profile) };
        let whole = first.joined(later, first.tier);
        let period = rows.iter().map(|row| row.period).min().unwrap_or(0);
        // A map for each thread stays in the CPU's cache while that thread's samples are added.
        let mut sums: Vec<FxHashMap<(Id, u64), f64>> = Vec::new();
        for row in rows {
            let offset = if is_timed { row.start.abs_diff(whole.start) } else { 0 };
            let scale = if period > 0 { row.period as f64 / period as f64 } else { 1.0 };
            for samples in counts::samples(self.connection, row.id)? {
                let Some(thread) = self.thread_id(samples.thread)? else { continue };
                sums.resize_with(self.profile.threads.len(), Default::default);
                let sums = &mut sums[thread.0 as usize];
                for (stack, count) in samples.entries() {
                    *sums.entry((stack, offset)).or_default() += count as f64 * scale;
                }
            }
        }
        // In order of id, the reads run through the table once.
        let mut sums: Vec<_> = (sums.into_iter().zip(0..))
            .flat_map(|(sums, thread)| sums.into_iter().map(move |(key, sum)| (key, thread, sum)))
            .collect();
        sums.sort_unstable_by_key(|&(key, thread, _)| (key, thread));
        // What rounding takes from one sample goes to the next, so the total stays true.
        let mut remainder = 0.0;
        for ((stack, time), thread, sum) in sums {
            let (stack, count) = (self.stack(stack)?, (sum + remainder).round());
            remainder += sum - count;
            let sample = Sample { stack, thread: ThreadId(thread), time, count: count as u64 };
            self.profile.samples.push(sample);
        }
        self.profile.samples.sort_by_key(|sample| sample.time);
        self.profile.header = Header {
            mode: whole.mode,
            period: span(period),
            start: Some(time(whole.start)),
            duration: span(whole.end.saturating_sub(whole.start)),
            lost: whole.lost as u64,
            ..Header::default()
        };
        Ok(self.profile)
    }

    /// The thread, if the filter accepts it.
    pub fn thread(&mut self, id: Id) -> Result<Option<&Thread>> {
        Ok(self.thread_id(id)?.map(|thread| self.profile.thread(thread)))
    }

    fn thread_id(&mut self, id: Id) -> Result<Option<ThreadId>> {
        if let Some(&known) = self.threads.get(&id) {
            return Ok(known);
        }
        let sql = "SELECT labels, pid, process_name, tid, name FROM threads WHERE id = ?";
        let (labels, pid, process_name, tid, name) = self.row(sql, id)?;
        let accepted = match self.anonymous.as_ref().map(|it| it.get(&(labels, process_name))) {
            None => self.add_thread(labels, pid, process_name, tid, name)?,
            Some(None) => self.add_thread(labels, 0, process_name, 0, process_name)?,
            Some(Some(&known)) => known,
        };
        if let Some(anonymous) = &mut self.anonymous {
            anonymous.insert((labels, process_name), accepted);
        }
        self.threads.insert(id, accepted);
        Ok(accepted)
    }

    fn add_thread(
        &mut self,
        labels: Id,
        pid: u32,
        process_name: Id,
        tid: u32,
        name: Id,
    ) -> Result<Option<ThreadId>> {
        let process = self.process(labels, pid, process_name)?;
        let thread = Thread { process, tid, name: self.name(name)? };
        Ok(self.filter.accepts(&thread).then(|| {
            self.profile.threads.push(thread);
            ThreadId(self.profile.threads.len() as u32 - 1)
        }))
    }

    fn process(&mut self, labels_id: Id, pid: u32, name: Id) -> Result<Arc<Process>> {
        if let Some(known) = self.processes.get(&(labels_id, pid, name)) {
            return Ok(known.clone());
        }
        if !self.labels.contains_key(&labels_id) {
            let labels = serde_json::from_str(&self.name(labels_id)?).map_err(Error::damaged)?;
            self.labels.insert(labels_id, labels);
        }
        let labels = self.labels[&labels_id].clone();
        let process = Arc::new(Process { pid, name: self.name(name)?, labels });
        self.processes.insert((labels_id, pid, name), process.clone());
        Ok(process)
    }

    fn stack(&mut self, mut id: Id) -> Result<StackId> {
        let mut unread = Vec::new();
        let mut stack = loop {
            if let Some(&known) = self.stacks.get(&id) {
                break known;
            }
            let sql = "SELECT callers, frames FROM stacks WHERE id = ?";
            let (callers, run): (Id, Vec<u8>) = self.row(sql, id)?;
            if callers >= id {
                return Err(Error::damaged(format!("stack {id} is among its own callers")));
            }
            unread.push((std::mem::replace(&mut id, callers), run));
        };
        for (id, run) in unread.into_iter().rev() {
            for frame in Run::decode(&*run).map_err(Error::damaged)?.frames {
                let frame = self.frame(frame)?;
                stack = self.profile.stacks.push(stack, frame);
            }
            self.stacks.insert(id, stack);
        }
        Ok(stack)
    }

    fn frame(&mut self, id: Id) -> Result<FrameId> {
        if let Some(&known) = self.frames.get(&id) {
            return Ok(known);
        }
        let sql = "SELECT kind, name, file, line, first_line, module, address, inlined
                   FROM frames WHERE id = ?";
        let (kind, name, file, line, first_line, module, address, inlined) = self.row(sql, id)?;
        let frame = Frame {
            kind: parse_kind(kind).ok_or_else(|| Error::damaged(format!("frame kind {kind}")))?,
            name: self.name(name)?,
            file: self.optional_name(file)?,
            line,
            first_line,
            module: (module != 0).then(|| self.module(module)).transpose()?,
            address: i64::cast_unsigned(address),
            inlined,
        };
        let new = FrameId(self.profile.frames.len() as u32);
        self.profile.frames.push(frame);
        self.frames.insert(id, new);
        Ok(new)
    }

    fn module(&mut self, id: Id) -> Result<Arc<Module>> {
        if let Some(known) = self.modules.get(&id) {
            return Ok(known.clone());
        }
        let sql = "SELECT path, build_id, is_interpreter FROM modules WHERE id = ?";
        let (path, build_id, is_interpreter) = self.row(sql, id)?;
        let (path, build_id) = (self.name(path)?, self.optional_name(build_id)?);
        let module = Arc::new(Module { path, build_id, is_interpreter });
        self.modules.insert(id, module.clone());
        Ok(module)
    }

    fn optional_name(&mut self, id: Id) -> Result<Option<Text>> {
        (id != 0).then(|| self.name(id)).transpose()
    }

    fn name(&mut self, id: Id) -> Result<Text> {
        if let Some(known) = self.names.get(&id) {
            return Ok(known.clone());
        }
        let (name,): (Text,) = self.row("SELECT text FROM names WHERE id = ?", id)?;
        self.names.insert(id, name.clone());
        Ok(name)
    }

    fn row<T>(&self, sql: &str, id: Id) -> Result<T>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        Ok(self.connection.prepare_cached(sql)?.query_row([id], |row| T::try_from(row))?)
    }
}
