//! Records one target with our sampler and with perf at the same time.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::capture::Target;
use crate::cli::launch;
use crate::cli::recording::{End, Recording};
use crate::cli::sampling::ClockArgs;
use crate::cli::target::TargetArgs;
use crate::formats::comparison::{CallGraph, Cost};
use crate::formats::{self, Format};
use crate::perf::{self, Perf, Scope};
use crate::process::{cgroup, tree};
use crate::profile::{Profile, ViewOptions};

#[derive(clap::Args)]
pub struct BesidePerfArgs {
    #[command(flatten)]
    clock: ClockArgs,
    /// How perf unwinds [default: fp if Python runs with `-X perf`, else dwarf]
    #[arg(long, value_name = "METHOD")]
    call_graph: Option<CallGraph>,
    #[command(flatten)]
    pub target: TargetArgs,
}

pub struct Both {
    pub ours: Profile,
    pub perf: Profile,
    pub costs: [Cost; 2],
    pub call_graph: CallGraph,
    /// The command's.
    pub status: Result<ExitCode>,
}

impl BesidePerfArgs {
    /// With `keep_stdout_clear`, a command's standard output goes to standard error.
    pub fn record(&self, keep_stdout_clear: bool) -> Result<Both> {
        let perf = Perf::find()?;
        let call_graph = self.call_graph.unwrap_or_else(|| self.usual_call_graph());
        if call_graph == CallGraph::Dwarf && !perf.reads_jitdump_tables() {
            log::warn!(
                "perf {} is too old to read the unwind tables of -X perf_jit, so its stacks will \
                 end at a trampoline; use 6.8 or later, or 6.7.2, 6.6.14 or 6.1.91",
                perf.version
            );
        }
        let options = self.clock.options(&self.target);
        let cpu_before = perf::cpu_time(libc::RUSAGE_SELF);
        let mut recording = Recording::start(&self.paused(keep_stdout_clear)?, &options)?;
        let command = recording.command_pid().map(Paused::wait_for).transpose()?;
        let scope = self.scope(&options.target, recording.command_pid());
        let theirs = perf.record(&scope, call_graph, options.rate)?;
        // What came before perf was ready is left out.
        recording.capture.take_profile();
        match command {
            Some(command) => command.resume()?,
            None => eprintln!("Recording with perf at {} Hz; Ctrl-C ends it", options.rate),
        }

        let end = recording.run_for(self.clock.duration());
        theirs.stop();
        recording.stop(*end.as_ref().unwrap_or(&End::TimeIsUp));
        let ours = recording.capture.take_profile();
        let mut saved = Vec::new();
        formats::write(&ours, Format::Pprof, &ViewOptions::default(), &mut saved)?;
        let cpu = perf::cpu_time(libc::RUSAGE_SELF) - cpu_before;
        let cost = Cost { bytes: Some(saved.len() as u64), cpu_seconds: Some(cpu.as_secs_f64()) };

        // Python completes its jitdump as it exits.
        let status = recording.finish();
        let (mut perf, perf_cost) = theirs.finish(options.target == Target::Launched)?;
        end?;
        if let (Scope::Processes(pids), true) = (&scope, self.target.no_children) {
            let threads = &perf.threads;
            perf.samples.retain(|it| pids.contains(&threads[it.thread.0 as usize].process.pid));
        }
        Ok(Both { ours, perf, costs: [cost, perf_cost], call_graph, status })
    }

    /// perf can pass a trampoline of `-X perf` only by its frame pointer.
    fn usual_call_graph(&self) -> CallGraph {
        let TargetArgs { command, pid, .. } = &self.target;
        let is_asked = command.windows(2).any(|pair| pair == ["-X", "perf"])
            || command.iter().any(|word| word == "-Xperf" || word == "PYTHONPERFSUPPORT=1")
            || (!command.is_empty()
                && std::env::var("PYTHONPERFSUPPORT").is_ok_and(|it| it == "1"));
        let has_map = |pid| Path::new(&format!("/tmp/perf-{pid}.map")).exists();
        if is_asked || pid.iter().any(has_map) { CallGraph::Fp } else { CallGraph::Dwarf }
    }

    /// The target, with its command behind a shell that stops itself until perf has attached.
    fn paused(&self, keep_stdout_clear: bool) -> Result<TargetArgs> {
        let mut target = self.target.clone();
        if let Some(program) = target.command.first() {
            launch::check(program)?;
            let redirect = if keep_stdout_clear { " >&2" } else { "" };
            let script = format!("kill -STOP $$ && exec \"$@\"{redirect}");
            target.command.splice(..0, ["/bin/sh", "-c", &script, "unwinder"].map(Into::into));
        }
        Ok(target)
    }

    fn scope(&self, target: &Target, command: Option<u32>) -> Scope {
        match target {
            Target::Launched => Scope::Processes(Vec::from_iter(command)),
            Target::Pids(wanted) => {
                let mut pids =
                    Vec::from_iter(wanted.iter().filter_map(|pid| tree::process_of(*pid)));
                if !self.target.no_children {
                    pids.extend(tree::descendants(&pids));
                }
                Scope::Processes(pids)
            }
            Target::Cgroup(path) => {
                let below = cgroup::mount_point().and_then(|mount| path.strip_prefix(mount).ok());
                Scope::Cgroup(below.unwrap_or(path).into())
            }
            Target::Host => Scope::Host,
        }
    }
}

/// A child that has stopped itself. It is killed unless it is resumed.
struct Paused(Pid);

impl Paused {
    fn wait_for(child: u32) -> Result<Self> {
        let child = Self(Pid::from_raw(child as i32).context("a child has a pid")?);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(child.0), changes))?;
        Ok(child)
    }

    fn resume(self) -> Result<()> {
        rustix::process::kill_process(self.0, Signal::CONT)?;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
    }
}
