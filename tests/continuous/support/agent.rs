//! An agent with short intervals, whose log is read as events.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use rustix::process::Signal;

use super::{Program, Service, Store, get};

pub struct Agent(pub Program);

impl Agent {
    pub fn command(store: &Store, services: &[&Service], flags: &[&str]) -> Command {
        assert!(!services.is_empty(), "with no target, an agent would sample the whole host");
        let mut command = store.command("agent");
        command.args(["--log-format", "json", "--log-level", "debug"]).args(flags);
        for (flag, value) in [("--interval", "200ms"), ("--rate", "997")] {
            if !flags.contains(&flag) {
                command.args([flag, value]);
            }
        }
        for service in services {
            command.arg("-p").arg(service.0.pid().to_string());
        }
        command
    }

    pub fn start(store: &Store, services: &[&Service], flags: &[&str]) -> Self {
        Self::run(Self::command(store, services, flags))
    }

    pub fn run(command: Command) -> Self {
        let mut program = Program::start(command);
        program.wait_for("sampling");
        Self(program)
    }

    /// Waits until at least this many more samples are in the store.
    pub fn store_samples(&mut self, wanted: u64) {
        self.catch_up();
        let mut stored = 0;
        while stored < wanted {
            stored += self.wait_for("stored an interval")["samples"].as_u64().unwrap();
        }
    }

    /// The samples of all the events with these words.
    pub fn samples_in(&self, words: &str) -> u64 {
        self.said(words).map(|event| event["samples"].as_u64().unwrap()).sum()
    }

    pub fn url(&self) -> &str {
        self.said("serving").next().unwrap()["url"].as_str().unwrap()
    }

    pub fn metric(&self, name: &str) -> f64 {
        let text = get(&format!("{}metrics", self.url()), &[]).text();
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        value.unwrap_or_else(|| panic!("{name} is not in:\n{text}"))
    }

    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.end_with(Signal::TERM);
        assert!(status.success(), "{status}:\n{}", self.transcript());
    }
}

impl Deref for Agent {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.0
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Program {
        &mut self.0
    }
}
