//! Takes the terminal over, and gives it back however the program ends.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, channel};

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};

use super::draw::draw;
use super::model::Model;
use super::side_output::SideOutput;

/// The alternate screen, cleared.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[2J";
/// Plain text, a visible cursor, and the ordinary screen.
const LEAVE: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?1049l";
/// These end a process at once. The recording catches those that ask it to end.
const FATAL_SIGNALS: [i32; 6] =
    [libc::SIGQUIT, libc::SIGABRT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGXCPU];

/// For the signal handler.
static TAKEN: OnceLock<Modes> = OnceLock::new();

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Tolerant>>>,
    events: Receiver<Event>,
    _taken: Taken,
}

impl Screen {
    /// Whether there is a terminal to draw on and to read keys from.
    pub fn is_possible() -> bool {
        let has_keys = io::stdin().is_terminal() || File::open("/dev/tty").is_ok();
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        io::stdout().is_terminal() && has_keys && !is_dumb
    }

    pub fn enter() -> io::Result<Self> {
        let modes = Modes::of(libc::STDOUT_FILENO)?;
        TAKEN.get_or_init(|| modes);
        FATAL_SIGNALS.into_iter().for_each(restore_on);
        let _taken = Taken::new(modes)?;
        let out = Tolerant(io::stdout().as_fd().try_clone_to_owned()?.into());
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(out)))?;
        // A read can block in the middle of a key's sequence, and samples must not wait for it.
        let (send, events) = channel();
        std::thread::Builder::new()
            .name("keys".into())
            .spawn(move || while event::read().is_ok_and(|event| send.send(event).is_ok()) {})?;
        Ok(Self { terminal, events, _taken })
    }

    pub fn next_event(&self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    /// Says whether the terminal is still there.
    pub fn draw(&mut self, model: &Model, output: &SideOutput) -> bool {
        io::stdout().is_terminal() && self.terminal.draw(|it| draw(it, model, output)).is_ok()
    }
}

/// ratatui panics if it can neither show the cursor nor complain, as after a hang-up.
struct Tolerant(File);

impl Write for Tolerant {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.0.write_all(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A terminal as it was found.
#[derive(Clone, Copy)]
struct Modes(RawFd, libc::termios);

impl Modes {
    fn of(terminal: impl AsRawFd) -> io::Result<Self> {
        // SAFETY: all zeros is a valid `termios`, and the call writes only that.
        unsafe {
            let mut modes = Self(terminal.as_raw_fd(), std::mem::zeroed());
            if libc::tcgetattr(modes.0, &mut modes.1) < 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(modes)
        }
    }

    /// Safe in a signal handler.
    fn set(&self, sequence: &[u8]) -> bool {
        // SAFETY: the calls only read their arguments.
        unsafe {
            libc::write(self.0, sequence.as_ptr().cast(), sequence.len());
            libc::tcsetattr(self.0, libc::TCSANOW, &self.1) == 0
        }
    }
}

/// Restores the terminal when it is dropped, which a panic does too.
struct Taken(Modes);

impl Taken {
    fn new(found: Modes) -> io::Result<Self> {
        let (taken, mut raw) = (Self(found), found);
        // SAFETY: the call changes only the structure.
        unsafe { libc::cfmakeraw(&mut raw.1) };
        if raw.set(ENTER) { Ok(taken) } else { Err(io::Error::last_os_error()) }
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.set(LEAVE);
    }
}

fn restore_on(signal: i32) {
    extern "C" fn restore(signal: i32) {
        TAKEN.get().map(|modes| modes.set(LEAVE));
        // SAFETY: both calls are safe in a handler. The signal comes again once it returns.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    // SAFETY: the handler makes only calls that are safe there.
    unsafe {
        if libc::signal(signal, restore as extern "C" fn(i32) as usize) == libc::SIG_IGN {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_panic_gives_the_terminal_back() {
        let (mut near, mut far) = (0, 0);
        let (no_name, none) = (std::ptr::null_mut(), std::ptr::null::<()>());
        // SAFETY: the call writes the two descriptors, which nothing else then owns.
        let [mut near, far] = unsafe {
            assert_eq!(libc::openpty(&mut near, &mut far, no_name, none.cast(), none.cast()), 0);
            [near, far].map(|fd| <File as std::os::fd::FromRawFd>::from_raw_fd(fd))
        };
        let echoes = || Modes::of(far.as_fd()).unwrap().1.c_lflag & libc::ECHO != 0;
        let echoed = std::panic::catch_unwind(|| {
            let _taken = Taken::new(Modes::of(far.as_fd()).unwrap()).unwrap();
            std::panic::panic_any(echoes());
        });
        assert_eq!((echoed.unwrap_err().downcast_ref(), echoes()), (Some(&false), true));
        let mut sent = vec![0; ENTER.len() + LEAVE.len()];
        near.read_exact(&mut sent).unwrap();
        assert_eq!(sent, [ENTER, LEAVE].concat());
    }
}
