//! Reads the names, frames, stacks and threads that a profile needs, each once.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;

use super::counts::{Id, Run};
use super::spelling::parse_kind;
use super::{Error, Filter, Result};
use crate::profile::{
    Frame, FrameId, FrameKind, Module, Process, Profile, StackId, Text, Thread, ThreadId,
};

/// A row of `stacks`: its id and its frames.
type UnreadRun = (Id, Vec<u8>);

/// Valid within one transaction, since a sweep frees ids for other rows.
pub struct Loader<'a> {
    connection: &'a Connection,
    filter: &'a Filter,
    profile: Profile,
    names: FxHashMap<Id, Text>,
    modules: FxHashMap<Id, Arc<Module>>,
    frames: FxHashMap<Id, FrameId>,
    stacks: FxHashMap<Id, StackId>,
    rare: Option<FrameId>,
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
            rare: None,
        }
    }

    /// With `keep` false, drops pids and threads as a summary does, which is faster.
    pub fn keeping_threads(self, keep: bool) -> Self {
        Self { anonymous: (!keep).then(FxHashMap::default), ..self }
    }

    /// A profile with the frames, stacks and threads read so far, and no samples.
    pub fn finish(self) -> Profile {
        self.profile
    }

    /// The thread, if the filter accepts it.
    pub fn thread(&mut self, id: Id) -> Result<Option<&Thread>> {
        Ok(self.thread_id(id)?.map(|thread| self.profile.thread(thread)))
    }

    pub fn thread_id(&mut self, id: Id) -> Result<Option<ThreadId>> {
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

    /// As much of the stack's root as has been read already, under a leaf that says so.
    pub fn rare_stack(&mut self, id: Id) -> Result<StackId> {
        let (callers, _) = self.unread_runs(id)?;
        let leaf = *self.rare.get_or_insert_with(|| {
            self.profile.frames.push(Frame::new(FrameKind::Label, "[rare stacks]"));
            FrameId(self.profile.frames.len() as u32 - 1)
        });
        Ok(self.profile.stacks.push(callers, leaf))
    }

    /// The longest root of the stack that has been read, and the runs after it, leaf first.
    fn unread_runs(&self, mut id: Id) -> Result<(StackId, Vec<UnreadRun>)> {
        let mut unread = Vec::new();
        loop {
            if let Some(&known) = self.stacks.get(&id) {
                return Ok((known, unread));
            }
            let (callers, run) = self.row("SELECT callers, frames FROM stacks WHERE id = ?", id)?;
            if callers >= id {
                return Err(Error::damaged(format!("stack {id} is among its own callers")));
            }
            unread.push((std::mem::replace(&mut id, callers), run));
        }
    }

    pub fn stack(&mut self, id: Id) -> Result<StackId> {
        let (mut stack, unread) = self.unread_runs(id)?;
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
