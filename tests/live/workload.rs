//! Starts a workload in a folder of its own, and the profiler beside it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use unwinder_testkit::{checkout, pythons, skip};

pub const UNWINDER: &str = env!("CARGO_BIN_EXE_unwinder");
/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Root, but with none of its rights.
pub const POWERLESS: &str = "setpriv --bounding-set -all";

pub fn path(name: &str) -> PathBuf {
    checkout("tests/live/workloads").join(name)
}

/// `name:line` for the line that ends in `# name`.
pub fn marked(file: &str, name: &str) -> String {
    let source = std::fs::read_to_string(path(file)).unwrap();
    let index = source.lines().position(|line| line.ends_with(&format!("# {name}"))).unwrap();
    format!("{name}:{}", index + 1)
}

/// `wrapper` is what goes before the profiler's own name.
pub fn unwinder(wrapper: &str, arguments: &str) -> Command {
    let mut words = wrapper.split_whitespace().chain([UNWINDER]).chain(arguments.split(' '));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env_remove("SUDO_UID").env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// The exit status, standard output and standard error.
pub fn outcome(mut command: Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// Asks again until there is an answer.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::yield_now();
    }
}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: the child has not been waited for, so the pid is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

pub struct Workload {
    pub child: Child,
    pub folder: TempDir,
    stdout: BufReader<ChildStdout>,
}

impl Workload {
    /// Returns once it has said `ready`.
    pub fn start(version: &str, file: &str) -> Option<Self> {
        Self::with(version, file, |_| ())
    }

    pub fn with(version: &str, file: &str, change: impl FnOnce(&mut Command)) -> Option<Self> {
        let (mut command, folder) =
            (skip::required(pythons::get(version))?.command(), TempDir::new().unwrap());
        change(command.env_remove("PYTHON_JIT"));
        command.arg("-B").arg(path(file)).current_dir(&folder).stderr(Stdio::null());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut workload = Self { child, folder, stdout };
        assert_eq!(workload.next_line(), "ready\n", "{version} {file}");
        Some(workload)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn next_line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line
    }

    /// A line of each thread's status, the main thread's first.
    pub fn status(&self, key: &str) -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let value = |thread: std::fs::DirEntry| {
            let status = std::fs::read(thread.path().join("status")).unwrap();
            let status = String::from_utf8_lossy(&status);
            status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().to_owned()
        };
        threads.flatten().map(value).collect()
    }

    /// `letter` is a state as `ps` shows it.
    pub fn wait_until_all_are(&self, letter: char) {
        eventually(|| self.status("State:").iter().all(|it| it.starts_with(letter)).then_some(()));
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // CPython leaves these in /tmp whatever it is told.
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", self.pid()));
        let _ = std::fs::remove_file(format!("/tmp/jit-{}.dump", self.pid()));
    }
}
