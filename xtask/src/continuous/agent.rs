//! An agent that samples one workload, measured from outside.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use unwinder_testkit::{checkout, pythons};

use crate::meter::Meter;

pub struct Agent {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
    _store: tempfile::TempDir,
}

impl Agent {
    pub fn start(binary: &Path, flags: &[&str], workload: &str) -> Result<Self> {
        let python = pythons::get("3.13")?.executable;
        let store = tempfile::tempdir()?;
        let mut agent = Command::new(binary);
        // Without its environment, the agent exports nowhere.
        agent.env_clear().arg("agent").arg("--store").arg(store.path()).args(flags);
        agent.args(["--log-format", "json", "--log-level", "debug", "--"]).arg(python);
        agent.arg(checkout("tests/continuous/workloads").join(workload));
        let mut child = agent.stderr(Stdio::piped()).spawn().context("cannot start the agent")?;
        let log = BufReader::new(child.stderr.take().context("no log")?).lines();
        Ok(Self { child, log, _store: store })
    }

    /// Waits for the next interval to be stored, and returns its count of samples.
    pub fn next_interval(&mut self) -> Result<u64> {
        for line in &mut self.log {
            let line = line?;
            let event: Value = line.parse().unwrap_or_default();
            if event["message"] == "stored an interval" {
                return event["samples"].as_u64().context("the log has no count of samples");
            } else if event["level"] != "debug" {
                eprintln!("{line}");
            }
        }
        bail!("the agent ended: {}", self.child.wait()?)
    }

    pub fn meter(&self) -> Meter {
        Meter(self.child.id())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: kill takes no pointer, and the pid is still our child's as it is not reaped.
            unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) };
            self.log.by_ref().for_each(drop);
            let _ = self.child.wait();
        }
    }
}
