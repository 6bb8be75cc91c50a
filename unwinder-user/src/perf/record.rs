//! Runs `perf record` on processes that exist already, and clears up after it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::Duration;

use rustix::process::{self, Signal};
use tempfile::TempDir;

use super::leftovers::Leftovers;
use super::program::{self, Error, Perf};
use super::script::{check_length, script};
use crate::formats::comparison::{CallGraph, Cost};
use crate::profile::Profile;

/// Whom perf samples.
pub enum Scope {
    /// With the children that they start later.
    Processes(Vec<u32>),
    /// Relative to the mount point.
    Cgroup(PathBuf),
    Host,
}

pub struct Recording {
    perf: Child,
    /// Kept apart from `perf`, whose `wait` would close it: perf 6.1 then fails before it has saved.
    control: ChildStdin,
    /// Holds perf's data, its cache and what it says.
    folder: TempDir,
}

impl Perf {
    /// Returns once perf is sampling.
    pub fn record(
        &self,
        scope: &Scope,
        call_graph: CallGraph,
        rate: u32,
    ) -> Result<Recording, Error> {
        let folder = tempfile::Builder::new().prefix("unwinder-perf-").tempdir()?;
        let mut perf = command_in(folder.path());
        perf.args(["record", "--no-buildid", "--no-buildid-cache", "--no-bpf-event", "-k", "1"]);
        perf.args([
            "--delay=-1",
            "--control",
            "fd:0,1",
            "-e",
            "cpu-clock",
            "-F",
            &rate.to_string(),
        ]);
        perf.args(match call_graph {
            CallGraph::Fp => ["--call-graph", "fp", "-m", "512K"],
            CallGraph::Dwarf => ["--call-graph", "dwarf,65528", "-m", "16M"],
        });
        match scope {
            Scope::Processes(pids) => {
                perf.arg("-p").arg(Vec::from_iter(pids.iter().map(u32::to_string)).join(","))
            }
            Scope::Cgroup(path) => perf.args(["-a", "-G"]).arg(path),
            Scope::Host => perf.arg("-a"),
        };
        perf.args(["-o", "perf.data"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        perf.stderr(File::create(folder.path().join("said"))?);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe {
            perf.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::TERM))?))
        };
        let mut perf = perf.spawn()?;
        let control = perf.stdin.take().expect("it is piped");
        let mut recording = Recording { perf, control, folder };
        recording.enable().map(|()| recording)
    }
}

/// In a process group of its own, so that Ctrl-C ends the recording but not the work after it.
fn command_in(folder: &Path) -> Command {
    let mut perf = program::command();
    perf.current_dir(folder).process_group(0).arg("--buildid-dir").arg(folder.join("cache"));
    perf
}

impl Recording {
    fn enable(&mut self) -> Result<(), Error> {
        let answer = self.perf.stdout.as_mut().expect("it is piped");
        if self.control.write_all(b"enable\n").and_then(|()| answer.read_exact(&mut [0; 3])).is_ok()
        {
            return Ok(());
        }
        self.perf.wait()?;
        Err(self.failure())
    }

    fn failure(&self) -> Error {
        Error::failed("record", &fs::read(self.folder.path().join("said")).unwrap_or_default())
    }

    /// Asks perf to stop, without waiting for it.
    pub fn stop(&self) {
        // It has not been waited for, so the pid is still its own.
        let _ = process::kill_process(process::Pid::from_child(&self.perf), Signal::INT);
    }

    /// The cost covers `perf record`, `perf inject` and `perf script`. The perf maps and jitdumps
    /// that the targets wrote are removed too if `owns_targets`.
    pub fn finish(mut self, owns_targets: bool) -> Result<(Profile, Cost), Error> {
        let earlier = cpu_time(libc::RUSAGE_CHILDREN);
        self.stop();
        self.perf.wait()?;
        let mut cpu = cpu_time(libc::RUSAGE_CHILDREN) - earlier;
        let folder = self.folder.path();
        let mut data = folder.join("perf.data");
        // After a signal, perf ends by that signal whether or not it failed.
        if !File::open(&data).is_ok_and(|data| check_length(&data).is_ok()) {
            return Err(self.failure());
        }
        let bytes = fs::metadata(&data)?.len();
        let leftovers = Leftovers::foresee(command_in(folder), &data, owns_targets)?;

        let earlier = cpu_time(libc::RUSAGE_CHILDREN);
        if leftovers.has_jitdump() {
            let mut inject = command_in(folder);
            let said =
                inject.args(["inject", "--jit", "-i", "perf.data", "-o", "jit.data"]).output()?;
            // A jitdump is written late, so that of a process that still runs may be cut or empty.
            match said.status.success() {
                true => data.set_file_name("jit.data"),
                false => log::warn!("{}", Error::failed("inject", &said.stderr)),
            }
        }
        let profile = script(command_in(folder), &data)?;
        cpu += cpu_time(libc::RUSAGE_CHILDREN) - earlier;
        Ok((profile, Cost { bytes: Some(bytes), cpu_seconds: Some(cpu.as_secs_f64()) }))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.perf.kill().and_then(|()| self.perf.wait());
    }
}

/// Of `RUSAGE_SELF`, or of the children that have been waited for.
pub fn cpu_time(whom: libc::c_int) -> Duration {
    // SAFETY: rusage is plain numbers, for which zero is valid, and getrusage only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(whom, &mut usage);
        usage
    };
    let times = [usage.ru_utime, usage.ru_stime].into_iter();
    times.map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)).sum()
}
