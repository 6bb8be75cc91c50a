//! Stops one thread for an instant.
//!
//! The tracer is a thread of its own, because its end is the only way to let go of a tracee that
//! never stopped. The stop is looked at but never reaped, so the kernel still delivers a signal
//! that caused it even if this process is killed.

use std::io;
use std::ptr::null_mut;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use super::thread::{Position, State, Status};
use crate::process::Pid;

/// A thread stops when it next gets a CPU.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long it may be in a sleep that a stop cannot end.
const PATIENCE_ASLEEP: Duration = Duration::from_millis(10);

/// Calls `read` while the thread stands still.
pub fn while_held<T>(tid: Pid, read: impl FnOnce(&Position) -> T) -> io::Result<T> {
    let _no_suspension = BlockedSuspension::new();
    std::thread::scope(|scope| {
        let ((report, reported), (release, released)) = (channel(), channel::<()>());
        let tracer = std::thread::Builder::new().spawn_scoped(scope, move || {
            let stopped = stop(tid);
            let signal = stopped.as_ref().ok().copied();
            let _ = report.send(stopped.and_then(|_| Position::of_tracee(tid)));
            if let Some(signal) = signal {
                let _ = released.recv();
                let _ = request(libc::PTRACE_DETACH, tid, signal);
            }
        })?;
        let result = reported.recv().map_err(io::Error::other)?.map(|position| read(&position));
        drop(release);
        let _ = tracer.join();
        result
    })
}

fn request(request: libc::c_uint, tid: Pid, number: i32) -> io::Result<()> {
    // SAFETY: the requests that come here take a number, and no pointer.
    let result = unsafe { libc::ptrace(request, tid, 0_usize, number as usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Returns the signal that the thread was about to get, else zero.
fn stop(tid: Pid) -> io::Result<i32> {
    request(libc::PTRACE_SEIZE, tid, 0)?;
    request(libc::PTRACE_INTERRUPT, tid, 0)?;
    let start = Instant::now();
    loop {
        let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: all zeros is a valid `siginfo_t`, the call writes only that, and the fields that
        // are read are those of a child's change of state.
        let (result, code, pid, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let result = libc::waitid(libc::P_PID, tid, &mut info, flags);
            (result, info.si_code, info.si_pid(), info.si_status())
        };
        let waited = start.elapsed();
        let cannot_stop = || {
            let state = Status::of(tid).map_or(State::Exited, |status| status.state);
            matches!(state, State::Uninterruptible | State::Exited)
        };
        match (pid, code) {
            _ if result < 0 => return Err(io::Error::last_os_error()),
            (0, _) if waited > PATIENCE || (waited > PATIENCE_ASLEEP && cannot_stop()) => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            (0, _) => std::thread::sleep(waited / 8 + Duration::from_micros(1)),
            // The high bits name an event: the interruption, or a stop of the whole process.
            (_, libc::CLD_TRAPPED) => return Ok(if status >> 8 == 0 { status } else { 0 }),
            _ => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
    }
}

/// Ctrl-Z at the wrong instant would leave the target's thread stopped for as long as this process.
struct BlockedSuspension(libc::sigset_t);

impl BlockedSuspension {
    fn new() -> Self {
        // SAFETY: all zeros is the empty set, and the calls write only the two sets.
        unsafe {
            let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigaddset(&mut blocked, libc::SIGTSTP);
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            Self(before)
        }
    }
}

impl Drop for BlockedSuspension {
    fn drop(&mut self) {
        // SAFETY: the call only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}
