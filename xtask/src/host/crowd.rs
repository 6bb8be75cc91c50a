//! Many Python processes in a cgroup of their own.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use unwinder_testkit::cgroup::Cgroup;
use unwinder_testkit::{checkout, pythons};

pub struct Crowd {
    pub cgroup: Cgroup,
    leader: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Crowd {
    /// Returns once they have all started.
    pub fn start(live: u32) -> Result<Self> {
        let cgroup = Cgroup::new()?;
        let words = [cgroup.words(), pythons::get("3.13")?.words()].concat();
        let mut leader = Command::new(&words[0]);
        leader.args(&words[1..]).arg("-S").arg(checkout("xtask/src/host/churn.py"));
        leader.arg(live.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut leader = leader.spawn()?;
        let answers = BufReader::new(leader.stdout.take().context("no output")?).lines();
        let mut crowd = Self { cgroup, leader, answers };
        crowd.wait()?;
        Ok(crowd)
    }

    /// Runs this many short processes, and then each live one for a moment.
    pub fn round(&mut self, short: u32) -> Result<()> {
        writeln!(self.leader.stdin.as_ref().context("no input")?, "{short}")?;
        self.wait()
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let times = fs::read_to_string(self.cgroup.folder.join("cpu.stat"))?;
        let used = times.lines().find_map(|line| line.strip_prefix("usage_usec "));
        Ok(used.context("the cgroup has no CPU time")?.parse::<f64>()? / 1e6)
    }

    fn wait(&mut self) -> Result<()> {
        self.answers.next().context("the workload has ended")??;
        Ok(())
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        // The others end with the cgroup.
        let _ = self.leader.kill();
        let _ = self.leader.wait();
    }
}
