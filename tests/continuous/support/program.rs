//! A running program whose output is read as events, and which ends with the test.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Program {
    child: Child,
    lines: Receiver<String>,
    /// Each line of JSON read so far. Any other line is a `message`.
    pub events: Vec<Value>,
}

impl Program {
    pub fn start(mut command: Command) -> Self {
        let (output, input) = std::io::pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(input.try_clone().unwrap()).stderr(input);
        let child = command.spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Self { child, lines, events: Vec::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next event whose message contains `words`.
    #[track_caller]
    pub fn wait_for(&mut self, words: &str) -> Value {
        let deadline = Instant::now() + PATIENCE;
        while self.read_event(deadline) {
            let event = self.events.last().unwrap();
            if has_words(event, words) {
                return event.clone();
            }
        }
        panic!("`{words}` never came:\n{}", self.transcript());
    }

    /// Reads what has been said so far, so that `wait_for` waits for something later.
    pub fn catch_up(&mut self) {
        while self.read_event(Instant::now()) {}
    }

    pub fn said(&self, words: &str) -> impl Iterator<Item = &Value> {
        self.events.iter().filter(move |event| has_words(event, words))
    }

    pub fn transcript(&self) -> String {
        self.events.iter().map(|event| format!("{event}\n")).collect()
    }

    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait()
    }

    /// Waits for the end, and reads the remaining events.
    pub fn wait(&mut self) -> ExitStatus {
        let deadline = Instant::now() + PATIENCE;
        while self.read_event(deadline) {}
        assert!(Instant::now() < deadline, "it never ended:\n{}", self.transcript());
        self.child.wait().unwrap()
    }

    fn read_event(&mut self, deadline: Instant) -> bool {
        let line = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let Ok(line) = line else { return false };
        let event = line.parse().ok().filter(Value::is_object);
        self.events.push(event.unwrap_or_else(|| json!({ "message": line })));
        true
    }
}

fn has_words(event: &Value, words: &str) -> bool {
    event["message"].as_str().is_some_and(|message| message.contains(words))
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
