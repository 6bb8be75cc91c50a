//! An agent that samples one workload, measured from outside.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use unwinder_testkit::{checkout, pythons};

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

    pub fn cpu_seconds(&self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in fs::read_dir(self.proc("task"))? {
            let times = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += number_after(&times, "").context("no run time in schedstat")?;
        }
        Ok(nanoseconds / 1e9)
    }

    /// A line of /proc/PID/status, such as `VmRSS:`.
    pub fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status"))?;
        Ok(number_after(&status, field).context("no such field")? * 1024.0 / 1e6)
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(fs::read_dir(self.proc("fd"))?.count())
    }

    /// The sum of a field, such as `run_time_ns:`, over the agent's BPF programs and maps.
    pub fn bpf_total(&self, field: &str) -> Result<f64> {
        let mut by_object = std::collections::BTreeMap::new();
        for file in fs::read_dir(self.proc("fdinfo"))? {
            let facts = fs::read_to_string(file?.path()).unwrap_or_default();
            let id = ["prog_id:", "map_id:"].map(|id| number_after(&facts, id).map(|it| it as u64));
            if let Some(value) = number_after(&facts, field) {
                by_object.insert(id, value);
            }
        }
        Ok(by_object.values().sum())
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id())
    }
}

fn number_after(text: &str, field: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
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
