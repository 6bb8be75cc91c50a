//! A capture with what ends it: a signal, or the end of its command or processes.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit, Signal};

use super::failure::Failure;
use super::launch::{self, Caller};
use super::signals::Signals;
use super::target::TargetArgs;
use crate::capture::{Capture, Options};
use crate::process::{end_notice, tree};

/// How long a command that was asked to end is waited for.
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// The command, or the last of the processes, has exited.
    TargetExited,
    Signal(Signal),
    /// The time that the caller allowed is over.
    TimeIsUp,
}

/// It stays on the thread that started it.
pub struct Recording {
    pub capture: Capture,
    signals: Signals,
    child: Option<Child>,
    /// The command, or those of the listed processes that still run.
    running: Vec<OwnedFd>,
}

impl Recording {
    /// Starts to sample, and then starts the command if there is one.
    pub fn start(target: &TargetArgs, options: &Options) -> Result<Self> {
        target.command.first().map(|program| launch::check(program)).transpose()?;
        let signals = Signals::catch().context("cannot catch signals")?;
        // Each mapped file of each target is kept open.
        let open_files = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit { current: open_files.maximum, ..open_files },
        );
        let mut capture = Capture::start(options).map_err(Failure::from)?;
        raise_priority();
        let mut child = None;
        if let Some(program) = target.command.first() {
            let mut command =
                launch::prepare(&target.command, Caller::find(target.as_root), open_files);
            child = Some(
                capture.launch(&mut command).map_err(|error| launch::refusal(program, &error))?,
            );
        }
        let pids = child
            .iter()
            .map(Child::id)
            .chain(target.pid.iter().filter_map(|pid| tree::process_of(*pid)));
        let running: Vec<_> = pids.filter_map(end_notice).collect();
        anyhow::ensure!(
            target.pid.is_empty() || !running.is_empty(),
            "the process ended before the recording began"
        );
        Ok(Self { capture, signals, child, running })
    }

    /// The pid of the command that was started.
    pub fn command_pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// Samples until something ends the recording, or `time` has passed.
    pub fn run_for(&mut self, time: Duration) -> Result<End> {
        let start = Instant::now();
        loop {
            let ends: Vec<_> = [self.signals.as_fd()]
                .into_iter()
                .chain(self.running.iter().map(AsFd::as_fd))
                .collect();
            match self
                .capture
                .poll(time.saturating_sub(start.elapsed()), &ends)
                .map_err(Failure::from)?
            {
                Some(0) => return Ok(End::Signal(self.signals.next())),
                Some(_) if self.running.len() == 1 => return Ok(End::TargetExited),
                Some(process) => drop(self.running.swap_remove(process - 1)),
                None if start.elapsed() >= time => return Ok(End::TimeIsUp),
                None => {}
            }
        }
    }

    /// Takes no more samples, and asks a command that still runs to end.
    pub fn stop(&mut self, end: End) {
        self.capture.stop();
        let signal = match end {
            End::TargetExited => return,
            // The terminal has sent it to the command too, and a second one would cut its clean-up short.
            End::Signal(Signal::INT) if is_in_foreground() => return,
            End::Signal(Signal::INT) | End::TimeIsUp => Signal::TERM,
            End::Signal(signal) => signal,
        };
        if let (Some(_), [command]) = (&self.child, &self.running[..]) {
            let _ = rustix::process::pidfd_send_signal(command, signal);
        }
    }

    /// Unloads the kernel program, waits for the command, and returns its exit status.
    pub fn finish(self) -> Result<ExitCode> {
        let Self { capture, signals, child, running } = self;
        drop(capture);
        let Some(mut child) = child else { return Ok(ExitCode::SUCCESS) };
        let mut waits: Vec<_> = running
            .iter()
            .map(AsFd::as_fd)
            .chain([signals.as_fd()])
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let _ = rustix::event::poll(&mut waits, Some(&PATIENCE));
        let Some(status) = child.try_wait().context("cannot wait for the command")? else {
            let pid = child.id();
            return Err(Failure::new(
                1,
                format!("the command (pid {pid}) is still running"),
                format!("end it with `kill -KILL {pid}`"),
            )
            .into());
        };
        Ok(ExitCode::from(
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        ))
    }
}

/// A new process has no Python frames until the agent has seen it, so the agent must not wait for
/// a CPU behind its targets. Children do not inherit this, and without the right it does nothing.
fn raise_priority() {
    #[repr(C)]
    struct Attributes {
        size_and_policy: [u32; 2],
        flags: u64,
        nice_and_priority: [i32; 2],
        deadline_fields: [u64; 3],
    }
    const RESET_ON_FORK: u64 = 1;
    // A user who chose a priority means it for the command too.
    if rustix::process::getpriority_process(None) != Ok(0) {
        return;
    }
    let attributes = Attributes {
        size_and_policy: [size_of::<Attributes>() as u32, libc::SCHED_OTHER as u32],
        flags: RESET_ON_FORK,
        nice_and_priority: [-20, 0],
        deadline_fields: [0; 3],
    };
    // SAFETY: the structure is the kernel's `sched_attr`, and says its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) };
}

fn is_in_foreground() -> bool {
    let own = procfs::process::Process::myself().and_then(|own| own.stat());
    own.is_ok_and(|stat| stat.tpgid == stat.pgrp)
}
