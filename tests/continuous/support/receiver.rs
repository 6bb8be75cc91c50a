//! Runs receiver.py.

use std::collections::BTreeMap;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use unwinder_testkit::{checkout, packages, skip};

use super::{Program, python};

const PACKAGES: [&str; 2] = ["opentelemetry-proto==1.46.2", "trustme"];

pub struct Receiver {
    pub program: Program,
    pub url: String,
}

impl Receiver {
    pub fn start(flags: &[&str]) -> Option<Self> {
        let environment =
            python().and_then(|python| packages::pypi("receiver", &python, &PACKAGES));
        let mut command = Command::new(skip::required(environment)?.join("bin/python"));
        command.arg(checkout("tests/continuous/support/receiver.py")).args(flags);
        let mut program = Program::start(command);
        let scheme = if flags.contains(&"--tls") { "https" } else { "http" };
        let url = format!("{scheme}://127.0.0.1:{}", program.wait_for("listening")["port"]);
        Some(Self { program, url })
    }

    pub fn behave(&mut self, behaviour: &str) {
        self.program.tell(behaviour);
        self.program.wait_for("told");
    }

    /// Ends the receiver, and returns each profile that it took. One that came twice counts once.
    pub fn finish(&mut self) -> Vec<Value> {
        self.program.end_with(Signal::TERM);
        assert_eq!(self.program.said("invalid").next(), None);
        let requests = self.program.said("accept");
        let profiles = requests.flat_map(|request| request["profiles"].as_array().unwrap());
        let by_id: BTreeMap<_, _> = profiles.map(|it| (it["id"].as_str(), it.clone())).collect();
        by_id.into_values().collect()
    }
}
