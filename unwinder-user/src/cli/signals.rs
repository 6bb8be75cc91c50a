//! Lets the synchronous sample loop wait for the signals that end a recording.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// Readable once SIGINT, SIGTERM or SIGHUP has come.
pub struct Signals(PipeReader);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, mut writer) = io::pipe()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let entered = runtime.enter();
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hangup =
            if is_ignored(libc::SIGHUP) { None } else { Some(signal(SignalKind::hangup())?) };
        drop(entered);
        let forward = async move {
            loop {
                let number = tokio::select! {
                    _ = interrupt.recv() => libc::SIGINT,
                    _ = terminate.recv() => libc::SIGTERM,
                    Some(()) = async { hangup.as_mut()?.recv().await } => libc::SIGHUP,
                };
                if writer.write_all(&[number as u8]).is_err() {
                    break;
                }
            }
        };
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || runtime.block_on(forward))?;
        Ok(Self(reader))
    }

    /// Waits for the next one.
    pub fn next(&mut self) -> Signal {
        let mut number = [0];
        let signal = self
            .0
            .read_exact(&mut number)
            .ok()
            .and_then(|()| Signal::from_named_raw(number[0].into()));
        signal.unwrap_or(Signal::TERM)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
