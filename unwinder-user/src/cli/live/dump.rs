//! `unwinder dump`

use std::process::ExitCode;

use anyhow::Result;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::capture::Error;
use crate::capture::snapshot::{Gil, Snapshot, State, Task, Thread};
use crate::cli::failure::Failure;
use crate::formats::spelling::{self, printable};
use crate::process::Pid;
use crate::profile::{Frame, FrameKind, View};

#[derive(clap::Args)]
pub struct Args {
    /// The process
    #[arg(short, long, value_parser = super::pid_parser())]
    pid: Pid,
    /// Print JSON
    #[arg(short, long)]
    json: bool,
    /// Which frames to show
    #[arg(long, value_name = "VIEW", default_value = "mixed")]
    frames: View,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        crate::cli::print_warnings();
        let snapshot = Snapshot::take(self.pid, self.frames).map_err(refusal)?;
        super::print(&if self.json { json_text(&snapshot) } else { text(&snapshot) })?;
        let unread = snapshot.threads.iter().filter_map(|thread| thread.problem.as_ref());
        if let Some(problem) = unread.clone().next() {
            let cause = format!("{} of the threads could not be read: {problem}", unread.count());
            let remedy = "detach any debugger, run unwinder with sudo, and try again";
            return Err(Failure::new(1, cause, remedy).into());
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn refusal(error: Error) -> Failure {
    let remedy = "run unwinder with sudo; in a container, it needs CAP_SYS_PTRACE. The process's \
                  own user is enough where kernel.yama.ptrace_scope is 0";
    match error {
        Error::Unreadable(_) => Failure::new(1, error.to_string(), remedy),
        error => error.into(),
    }
}

fn has_no_gil(snapshot: &Snapshot) -> bool {
    snapshot.threads.iter().any(|thread| thread.gil == Gil::Disabled)
}

fn text(snapshot: &Snapshot) -> String {
    let python = snapshot.python.map_or("No readable CPython".into(), |it| format!("Python {it}"));
    let gil = if has_no_gil(snapshot) { " without a GIL" } else { "" };
    let count = snapshot.threads.len();
    let mut lines = vec![
        format!("Process {}: {}", snapshot.pid, snapshot.command.join(" ")),
        format!("{python}{gil}, {count} thread{}", if count == 1 { "" } else { "s" }),
    ];
    let tasks = || snapshot.threads.iter().flat_map(|thread| &thread.tasks.list);
    let task_names: FxHashMap<_, _> = tasks().map(|task| (task.id, &*task.name)).collect();
    // A pool's idle threads would bury the one that matters, so equal stacks are printed once.
    let mut groups: IndexMap<_, Vec<&Thread>> = IndexMap::new();
    for thread in &snapshot.threads {
        let stands_alone = thread.problem.is_some() || !thread.tasks.list.is_empty();
        groups
            .entry((&thread.frames, stands_alone.then_some(thread.tid)))
            .or_default()
            .push(thread);
    }
    for threads in groups.values() {
        lines.push(String::new());
        lines.extend(threads.iter().map(|thread| heading(thread)));
        let Thread { frames, problem, tasks, .. } = threads[0];
        lines.extend(stack(frames, "    "));
        lines.extend(problem.iter().map(|problem| format!("    [not read: {problem}]")));
        for task in &tasks.list {
            lines.extend([String::new(), task_heading(task, &task_names)]);
            lines.extend(stack(&task.coroutines, "      "));
        }
        if tasks.is_cut {
            lines.push("  [more tasks: they kept changing, or are too many]".into());
        }
    }
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

fn stack(frames: &[Frame], indent: &str) -> impl Iterator<Item = String> {
    frames.iter().rev().map(move |frame| format!("{indent}{}", spelling::frame(frame)))
}

fn heading(thread: &Thread) -> String {
    let name = thread.python_name.as_ref().unwrap_or(&thread.name);
    let wait = match (&thread.wait, thread.state) {
        (Some(wait), State::Sleeping | State::Uninterruptible) => format!(" in {wait}"),
        _ => String::new(),
    };
    let gil = match thread.gil {
        Gil::Holds => ", holds the GIL",
        Gil::Waits => ", waits for the GIL",
        _ => "",
    };
    format!("Thread {} \"{name}\": {}{wait}{gil}", thread.tid, thread.state.name())
}

fn task_heading(task: &Task, names: &FxHashMap<u64, &str>) -> String {
    let name = |id: &u64| names.get(id).map_or(format!("{id:#x}"), |name| format!("\"{name}\""));
    let waiters: Vec<_> = task.awaited_by.iter().map(name).collect();
    let state = if task.is_running { "running" } else { "waiting" };
    let awaited = if waiters.is_empty() { "" } else { ", awaited by " };
    format!("  Task \"{}\": {state}{awaited}{}", task.name, waiters.join(", "))
}

fn json_text(snapshot: &Snapshot) -> String {
    let value = json!({
        "pid": snapshot.pid,
        "command": snapshot.command,
        "python": snapshot.python.map(|version| version.to_string()),
        "gil_disabled": has_no_gil(snapshot),
        "threads": Value::from_iter(snapshot.threads.iter().map(json_thread)),
    });
    // JSON escapes only the controls below a space, but a terminal obeys these too.
    let mut text = String::new();
    for character in format!("{value:#}\n").chars() {
        match character {
            '\u{7f}'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}

fn json_thread(thread: &Thread) -> Value {
    let gil = |wanted| (thread.gil != Gil::Unknown).then_some(thread.gil == wanted);
    let is_marked = thread.frames.iter().any(|frame| frame.kind == FrameKind::Incomplete);
    let task = |task: &Task| {
        json!({
            "id": task.id,
            "name": task.name,
            "running": task.is_running,
            "awaited_by": task.awaited_by,
            "frames": json_frames(&task.coroutines),
        })
    };
    json!({
        "tid": thread.tid,
        "name": thread.name,
        "python_name": thread.python_name,
        "state": thread.state.name(),
        "holds_gil": gil(Gil::Holds),
        "waits_for_gil": gil(Gil::Waits),
        "wait": thread.wait,
        "complete": !is_marked && thread.problem.is_none(),
        "problem": thread.problem,
        "held_microseconds": thread.held.as_nanos().div_ceil(1000) as u64,
        "frames": json_frames(&thread.frames),
        "tasks": Value::from_iter(thread.tasks.list.iter().map(task)),
        "tasks_complete": !thread.tasks.is_cut,
    })
}

fn json_frames(frames: &[Frame]) -> Value {
    let frame = |frame: &Frame| {
        json!({
            "kind": frame.kind.name(),
            "name": frame.name,
            "file": frame.file,
            "line": (frame.line != 0).then_some(frame.line),
            "module": frame.module.as_ref().map(|module| &module.path),
        })
    };
    frames.iter().rev().map(frame).collect()
}
