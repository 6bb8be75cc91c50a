//! Runs the profiler on a workload, in a folder of its own.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use unwinder_testkit::pythons::Python;
use unwinder_testkit::{checkout, native};

use crate::recorded::Recorded;

pub const UNWINDER: &str = env!("CARGO_BIN_EXE_unwinder");

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

/// The words that run `line`: interpreter options, a workload's file name, and its arguments.
pub fn workload(python: &Python, line: &str) -> Vec<String> {
    let locate = |word: String| {
        if word.ends_with(".py") {
            checkout("tests/workloads").join(word).display().to_string()
        } else {
            word
        }
    };
    [python.words(), words(line).into_iter().map(locate).collect()].concat()
}

pub fn record(python: &Python, line: &str) -> Recorded {
    Session::new().launch(&workload(python, line))
}

pub struct Session {
    pub folder: TempDir,
    /// What goes before the profiler's own command.
    pub wrapper: Vec<String>,
    pub rate: f64,
    options: Vec<String>,
    variables: Vec<(String, String)>,
    stolen_before: f64,
}

impl Session {
    pub fn new() -> Self {
        let native = native::libraries().expect("the C libraries build").display().to_string();
        let session = Self {
            folder: TempDir::new().unwrap(),
            wrapper: Vec::new(),
            options: Vec::new(),
            variables: Vec::new(),
            rate: 997.0,
            stolen_before: stolen_seconds(),
        };
        let folder = session.folder.path().display().to_string();
        let session = session.env("NATIVE", &native).env("PYTHONDONTWRITEBYTECODE", "1");
        session.env("OPENBLAS_NUM_THREADS", "1").env("JITDUMPDIR", &folder)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn options(mut self, options: &str) -> Self {
        self.options.extend(words(options));
        self
    }

    pub fn rate(mut self, rate: u32) -> Self {
        self.rate = rate.into();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.folder)
            .env_remove("SUDO_UID")
            .envs(self.variables.iter().cloned());
        command
    }

    pub fn unwinder(&self, line: &str) -> Command {
        self.command(&[vec![UNWINDER.to_owned()], words(line)].concat())
    }

    fn profiler(&self, target: &[String]) -> Command {
        let own = format!(
            "record -o out.folded --stats stats.json --frames all --by process,thread -r {}",
            self.rate
        );
        self.command(
            &[&self.wrapper[..], &[UNWINDER.to_owned()], &words(&own), &self.options, target]
                .concat(),
        )
    }

    pub fn launch(&self, command: &[String]) -> Recorded {
        let output =
            self.profiler(&[&words("--"), command].concat()).stdin(Stdio::null()).output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        self.read(output, &stdout)
    }

    /// Starts a program, and waits until it says `ready`.
    pub fn start(&self, command: &[String]) -> Waiting {
        let mut child = Running(
            self.command(command).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
        );
        let mut stdout = BufReader::new(child.0.stdout.take().unwrap());
        let mut line = String::new();
        stdout.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        Waiting { child, stdout }
    }

    /// Starts the profiler on a running target, and waits until it samples.
    pub fn watch(&self, target: &str) -> Running {
        let mut profiler =
            Running(self.profiler(&words(target)).stderr(Stdio::piped()).spawn().unwrap());
        let mut stderr = BufReader::with_capacity(1, profiler.0.stderr.take().unwrap());
        let mut line = String::new();
        stderr.read_line(&mut line).unwrap();
        assert!(
            line.starts_with("Recording"),
            "{line}{}",
            std::io::read_to_string(stderr).unwrap()
        );
        profiler.0.stderr = Some(stderr.into_inner());
        profiler
    }

    /// Records a program from when it has said `ready`.
    pub fn attach(&self, command: &[String]) -> Recorded {
        let target = self.start(command);
        let profiler = self.watch(&format!("-p {}", target.child.0.id()));
        let stdout = target.run_to_end();
        self.collect(profiler, &stdout)
    }

    /// Waits for the profiler. `stdout` is what the workloads printed.
    pub fn collect(&self, mut profiler: Running, stdout: &str) -> Recorded {
        let mut stderr = Vec::new();
        profiler.0.stderr.take().unwrap().read_to_end(&mut stderr).unwrap();
        self.read(Output { status: profiler.0.wait().unwrap(), stdout: Vec::new(), stderr }, stdout)
    }

    fn read(&self, output: Output, stdout: &str) -> Recorded {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{}: {stderr}", output.status);
        let stats = serde_json::from_slice(&fs::read(self.path("stats.json")).unwrap()).unwrap();
        self.recorded(&fs::read_to_string(self.path("out.folded")).unwrap(), stats, stderr, stdout)
    }

    pub fn recorded(&self, folded: &str, stats: Value, stderr: String, stdout: &str) -> Recorded {
        let seconds: f64 =
            stdout.lines().filter_map(|line| line.strip_prefix("cpu ")?.parse::<f64>().ok()).sum();
        let mut recorded = Recorded::new(folded, stats, stderr, seconds * self.rate);
        recorded.stolen_periods = (stolen_seconds() - self.stolen_before) * self.rate;
        // CPython leaves these in /tmp whatever it is told.
        for pid in recorded.pids().into_iter().filter(|_| self.wrapper.is_empty()) {
            let _ = fs::remove_file(format!("/tmp/perf-{pid}.map"));
            let _ = fs::remove_file(format!("/tmp/jit-{pid}.dump"));
        }
        recorded
    }
}

fn stolen_seconds() -> f64 {
    let totals = fs::read_to_string("/proc/stat").unwrap();
    let irq_softirq_steal = totals.split_whitespace().skip(6).take(3);
    irq_softirq_steal.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

/// A process that does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the pid is still its own.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Waiting {
    pub child: Running,
    stdout: BufReader<std::process::ChildStdout>,
}

impl Waiting {
    /// Lets the program go on, and returns what it prints until it says `ready` again.
    pub fn run_until_ready(&mut self) -> String {
        self.child.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let lines = (&mut self.stdout).lines().map(Result::unwrap);
        lines.take_while(|line| line != "ready").map(|line| line + "\n").collect()
    }

    /// Lets the program go on, and returns what it prints.
    pub fn run_to_end(mut self) -> String {
        self.child.0.stdin.take().unwrap().write_all(b"\n").unwrap();
        let stdout = std::io::read_to_string(self.stdout).unwrap();
        assert!(self.child.0.wait().unwrap().success());
        stdout
    }
}
