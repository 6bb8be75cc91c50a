//! The programs that the profilers watch.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use unwinder_testkit::{checkout, pythons};

use crate::meter::Meter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Workload {
    /// Arithmetic under 30 distinct Python functions
    #[value(name = "frames-30")]
    Frames30,
    #[value(name = "frames-900")]
    Frames900,
    /// C and Python call each other 150 times
    #[value(name = "callbacks-150")]
    Callbacks150,
    Numpy,
    /// Requests to a Flask application
    Flask,
    /// One busy thread among 200
    #[value(name = "threads-200")]
    Threads200,
    /// frames-30 with the JIT
    Jit,
    /// 30 Python frames, nearly all called from C: about as many frames as `trampolines` has
    #[value(name = "native-30")]
    Native30,
    /// frames-30 with perf trampolines
    Trampolines,
    /// A process with a very large library
    Torch,
    /// A busy thread on each core
    EveryCore,
    /// Two threads that wake each other, with about 100,000 switches a second
    PingPong,
    /// The same with no work in between
    BarePingPong,
    Idle,
    /// 1,000 threads that never wake
    #[value(name = "idle-1000")]
    Idle1000,
}

impl Workload {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).expect("none is skipped").get_name().to_owned()
    }
}

/// It is killed when this is dropped.
pub struct Target {
    child: Child,
    rounds: PathBuf,
}

impl Target {
    pub fn start(
        workload: Workload,
        version: &str,
        options: &[&str],
        folder: &Path,
    ) -> Result<Self> {
        let base = pythons::get(version)?;
        let python = match workload {
            Workload::Numpy => base.with_packages("numpy", &["numpy"])?,
            Workload::Flask => base.with_packages("flask", &["flask"])?,
            Workload::Torch => {
                let prefix = unwinder_testkit::packages::conda(
                    "environments/torch",
                    &["python=3.13", "pytorch-cpu"],
                )?;
                pythons::Python::at("3.13", prefix.join("bin/python3"))
            }
            _ => base,
        };
        let rounds = tempfile::NamedTempFile::new_in(folder)?.keep()?.1;
        fs::write(&rounds, [0; 8])?;
        let mut command = python.command();
        command
            .env("OPENBLAS_NUM_THREADS", "1")
            .env("PYTHON_JIT", if workload == Workload::Jit { "1" } else { "0" });
        command.args(if workload == Workload::Trampolines && options.is_empty() {
            &["-X", "perf"]
        } else {
            options
        });
        command.arg(checkout("xtask/src/bench/workload.py")).arg(workload.name()).arg(&rounds);
        let mut target = Self { child: command.stdout(Stdio::piped()).spawn()?, rounds };
        let mut line = String::new();
        BufReader::new(target.child.stdout.take().context("no pipe")?).read_line(&mut line)?;
        ensure!(line == "ready\n", "the workload {} did not start", workload.name());
        Ok(target)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the pid is still its own.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    /// Of all its threads.
    pub fn switches(&self) -> Result<f64> {
        let mut switches = 0.0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.pid()))? {
            let thread = Meter(thread?.file_name().to_string_lossy().parse()?);
            switches += thread.status("voluntary_ctxt_switches:")?
                + thread.status("nonvoluntary_ctxt_switches:")?;
        }
        Ok(switches)
    }

    pub fn rounds(&self) -> Result<f64> {
        Ok(u64::from_ne_bytes(*fs::read(&self.rounds)?.first_chunk().context("no count")?) as f64)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        for left in
            [format!("/tmp/perf-{}.map", self.pid()), format!("/tmp/jit-{}.dump", self.pid())]
        {
            let _ = fs::remove_file(left);
        }
        let files = fs::read_dir("/tmp").into_iter().flatten().flatten();
        let prefix = format!("jitted-{}-", self.pid());
        for file in files.filter(|file| file.file_name().to_string_lossy().starts_with(&prefix)) {
            let _ = fs::remove_file(file.path());
        }
    }
}
