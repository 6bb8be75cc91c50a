//! Keeps what a command prints, and this program's own warnings, off the screen until it is free.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags};

use crate::formats::spelling::printable;

const MOST_KEPT: usize = 1 << 20;
/// More than a screen holds.
const MOST_SHOWN: usize = 64 << 10;

#[derive(Default)]
struct Kept {
    bytes: VecDeque<u8>,
    lines: u64,
    dropped: usize,
    /// The screen is free again, so nothing is kept.
    is_released: bool,
}

struct Shared {
    pipe: PipeReader,
    kept: Mutex<Kept>,
}

impl Shared {
    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in what the pipe holds now. Says whether it can hold more later.
    fn pump(&self) -> bool {
        let (mut kept, mut chunk) = (self.kept(), [0; 64 << 10]);
        let chunk = match (&self.pipe).read(&mut chunk) {
            Ok(0) => return false,
            Ok(length) => &chunk[..length],
            Err(_) => return true,
        };
        if kept.is_released {
            let _ = io::stdout().write_all(chunk).and_then(|()| io::stdout().flush());
            return true;
        }
        kept.lines += chunk.iter().filter(|byte| **byte == b'\n').count() as u64;
        kept.bytes.extend(chunk);
        let excess = kept.bytes.len().saturating_sub(MOST_KEPT);
        kept.bytes.drain(..excess);
        kept.dropped += excess;
        true
    }
}

/// Dropping it prints what was kept, and passes on what comes later.
pub struct SideOutput {
    shared: Arc<Shared>,
    writer: PipeWriter,
    errors: Option<Diverted>,
}

impl SideOutput {
    /// From here on, standard error comes here if it is a terminal.
    pub fn start() -> io::Result<Self> {
        let (pipe, writer) = io::pipe()?;
        rustix::fs::fcntl_setfl(&pipe, rustix::fs::OFlags::NONBLOCK)?;
        let shared = Arc::new(Shared { pipe, kept: Mutex::default() });
        let own = shared.clone();
        std::thread::Builder::new().name("output".into()).spawn(move || {
            while own.pump() {
                let _ = rustix::event::poll(&mut [PollFd::new(&own.pipe, PollFlags::IN)], None);
            }
        })?;
        let errors = Diverted::if_terminal(io::stderr().as_fd(), &writer)?;
        Ok(Self { shared, writer, errors })
    }

    /// A command that `start` starts prints here, and does not read the terminal's keys.
    pub fn inherited_by<T>(&self, start: impl FnOnce() -> T) -> io::Result<T> {
        let _input = Diverted::if_terminal(io::stdin().as_fd(), &File::open("/dev/null")?)?;
        let _output = Diverted::if_terminal(io::stdout().as_fd(), &self.writer)?;
        Ok(start())
    }

    pub fn line_count(&self) -> u64 {
        self.shared.kept().lines
    }

    pub fn last_lines(&self, count: usize) -> Vec<String> {
        let kept = self.shared.kept();
        let tail = Vec::from_iter(
            kept.bytes.range(kept.bytes.len().saturating_sub(MOST_SHOWN)..).copied(),
        );
        drop(kept);
        let text = String::from_utf8_lossy(&tail);
        let lines: Vec<_> = text.lines().collect();
        // A progress bar writes each state over the last.
        let last_state =
            |line: &str| line.rsplit('\r').next().unwrap_or_default().replace('\t', "    ");
        let shown = &lines[lines.len().saturating_sub(count)..];
        shown.iter().map(|line| printable(&last_state(line)).into_owned()).collect()
    }

    /// Passes on what has been printed so far, before the caller prints its own.
    pub fn flush(&self) {
        self.shared.pump();
    }

    pub fn release(&mut self) {
        self.errors = None;
        self.flush();
        let (mut kept, mut out) = (self.shared.kept(), io::stdout());
        kept.is_released = true;
        let dropped = std::mem::take(&mut kept.dropped);
        if dropped > 0 {
            let _ = writeln!(out, "[the first {dropped} bytes of the output were not kept]");
        }
        let _ = io::copy(&mut kept.bytes, &mut out).and_then(|_| out.flush());
    }
}

impl Drop for SideOutput {
    fn drop(&mut self) {
        self.release();
    }
}

/// A standard stream that leads elsewhere until this is dropped.
struct Diverted(RawFd, OwnedFd);

impl Diverted {
    fn if_terminal(stream: BorrowedFd, to: &impl AsRawFd) -> io::Result<Option<Self>> {
        if !stream.is_terminal() {
            return Ok(None);
        }
        let diverted = Self(stream.as_raw_fd(), stream.try_clone_to_owned()?);
        diverted.lead_to(to).map(|()| Some(diverted))
    }

    fn lead_to(&self, file: &impl AsRawFd) -> io::Result<()> {
        // SAFETY: a standard stream has no owner, and stays open throughout.
        let result = unsafe { libc::dup2(file.as_raw_fd(), self.0) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl Drop for Diverted {
    fn drop(&mut self) {
        let _ = self.lead_to(&self.1);
    }
}
