//! Finds or adds the rows of names, frames, stacks and threads, so that each is stored once.

use std::hash::Hash;

use prost::Message;
use rusqlite::{Connection, OptionalExtension, Params};
use rustc_hash::FxHashMap;

use super::Result;
use super::counts::{Id, Run, Tally};
use super::spelling::kind_code;
use crate::profile::{Frame, Module, Profile, Thread};

/// Stacks are cut into runs of this many frames, and stacks with the same root share runs.
const RUN_LENGTH: usize = 16;

/// A map that forgets what was not used lately.
struct Recent<K, const CAPACITY: usize> {
    young: FxHashMap<K, Id>,
    old: FxHashMap<K, Id>,
}

impl<K, const CAPACITY: usize> Default for Recent<K, CAPACITY> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default() }
    }
}

impl<K: Hash + Eq + Clone, const CAPACITY: usize> Recent<K, CAPACITY> {
    fn get(&mut self, key: &K, find: impl FnOnce() -> Result<Id>) -> Result<Id> {
        if let Some(&id) = self.young.get(key) {
            return Ok(id);
        }
        let id = self.old.remove(key).map_or_else(find, Ok)?;
        if self.young.len() >= CAPACITY {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key.clone(), id);
        Ok(id)
    }
}

/// Must be replaced after a rollback or a sweep, since it remembers the ids of rows.
#[derive(Default)]
pub struct Interner {
    frames: Recent<Frame, 14_000>,
    runs: Recent<(Id, Vec<u8>), 28_000>,
    threads: Recent<Thread, 1_700>,
}

/// The rows found so far for the frames, stacks and threads of one profile.
pub struct RowsOf {
    frames: Vec<Option<Id>>,
    stacks: Vec<Option<Id>>,
    threads: Vec<Option<Id>>,
}

impl RowsOf {
    pub fn new(profile: &Profile) -> Self {
        Self {
            frames: vec![None; profile.frames.len()],
            stacks: vec![None; profile.stacks.nodes().len() + 1],
            threads: vec![None; profile.threads.len()],
        }
    }
}

impl Interner {
    pub fn tally(
        &mut self,
        connection: &Connection,
        profile: &Profile,
        RowsOf { frames, stacks, threads }: &mut RowsOf,
    ) -> Result<Tally> {
        let mut tally = Tally::default();
        for sample in &profile.samples {
            let thread = remembered(&mut threads[sample.thread.0 as usize], || {
                let thread = profile.thread(sample.thread);
                self.threads.get(thread, || thread_id(connection, thread))
            })?;
            let stack = remembered(&mut stacks[sample.stack.0 as usize], || {
                let ids = profile.stacks.root_first(sample.stack).into_iter().map(|id| {
                    remembered(&mut frames[id.0 as usize], || {
                        let frame = profile.frame(id);
                        self.frames.get(frame, || frame_id(connection, frame))
                    })
                });
                let ids = ids.collect::<Result<Vec<_>>>()?;
                self.stack_id(connection, &ids)
            })?;
            tally.add(thread, stack, sample.count);
        }
        Ok(tally)
    }

    fn stack_id(&mut self, connection: &Connection, root_first: &[Id]) -> Result<Id> {
        root_first.chunks(RUN_LENGTH).try_fold(0, |callers, frames| {
            let run = (callers, Run { frames: frames.to_vec() }.encode_to_vec());
            self.runs.get(&run, || {
                find_or_add(
                    connection,
                    "SELECT id FROM stacks WHERE (callers, frames) = (?, ?)",
                    "INSERT INTO stacks VALUES (NULL, ?, ?)",
                    (callers, &run.1),
                )
            })
        })
    }
}

fn remembered(slot: &mut Option<Id>, find: impl FnOnce() -> Result<Id>) -> Result<Id> {
    Ok(*slot.insert(slot.map_or_else(find, Ok)?))
}

/// The thread that stands, in a summary, for all with the labels and process name of this one.
pub fn anonymous_thread(connection: &Connection, thread: Id) -> Result<Id> {
    let sql = "SELECT labels, process_name FROM threads WHERE id = ?";
    let (labels, name) = connection.prepare_cached(sql)?.query_row([thread], |r| r.try_into())?;
    thread_row(connection, (labels, 0, name, 0, name))
}

fn thread_id(connection: &Connection, thread: &Thread) -> Result<Id> {
    let process = &thread.process;
    let labels = serde_json::to_string(&process.labels).expect("strings are valid JSON");
    let name = |text| name_id(connection, Some(text));
    let row = (name(&labels)?, process.pid, name(&process.name)?, thread.tid, name(&thread.name)?);
    thread_row(connection, row)
}

fn thread_row(connection: &Connection, row: (Id, u32, Id, u32, Id)) -> Result<Id> {
    find_or_add(
        connection,
        "SELECT id FROM threads WHERE (labels, pid, process_name, tid, name) = (?, ?, ?, ?, ?)",
        "INSERT INTO threads VALUES (NULL, ?, ?, ?, ?, ?)",
        row,
    )
}

fn frame_id(connection: &Connection, frame: &Frame) -> Result<Id> {
    let Frame { kind, name, file, line, first_line, module, address, inlined } = frame;
    find_or_add(
        connection,
        "SELECT id FROM frames WHERE (kind, name, file, line, first_line, module, address, inlined)
         = (?, ?, ?, ?, ?, ?, ?, ?)",
        "INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            kind_code(*kind),
            name_id(connection, Some(name))?,
            name_id(connection, file.as_deref())?,
            line,
            first_line,
            module.as_ref().map_or(Ok(0), |module| module_id(connection, module))?,
            address.cast_signed(),
            inlined,
        ),
    )
}

fn module_id(connection: &Connection, module: &Module) -> Result<Id> {
    let Module { path, build_id, is_interpreter } = module;
    find_or_add(
        connection,
        "SELECT id FROM modules WHERE (path, build_id, is_interpreter) = (?, ?, ?)",
        "INSERT INTO modules VALUES (NULL, ?, ?, ?)",
        (
            name_id(connection, Some(path))?,
            name_id(connection, build_id.as_deref())?,
            is_interpreter,
        ),
    )
}

fn name_id(connection: &Connection, text: Option<&str>) -> Result<Id> {
    let (find, add) = ("SELECT id FROM names WHERE text = ?", "INSERT INTO names VALUES (NULL, ?)");
    text.map_or(Ok(0), |text| find_or_add(connection, find, add, [text]))
}

fn find_or_add(
    connection: &Connection,
    find: &str,
    add: &str,
    values: impl Params + Copy,
) -> Result<Id> {
    match connection.prepare_cached(find)?.query_row(values, |row| row.get(0)).optional()? {
        Some(id) => Ok(id),
        None => Ok(connection.prepare_cached(add)?.insert(values)?),
    }
}
