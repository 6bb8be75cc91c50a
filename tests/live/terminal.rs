//! A program in a real pseudo-terminal, whose screen an emulator keeps.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::workload::PATIENCE;

/// The emulator drops U+FFFD, which a terminal shows.
const STAND_IN: &str = "¤";

pub struct Terminal {
    pub child: Child,
    /// Everything that the program has sent.
    pub received: Vec<u8>,
    shown: usize,
    near: Option<File>,
    emulator: vt100::Parser,
    first_modes: [u32; 3],
}

fn modes(terminal: &File) -> [u32; 3] {
    // SAFETY: all zeros is a valid `termios`, and the call writes only that.
    unsafe {
        let mut modes: libc::termios = std::mem::zeroed();
        assert_eq!(libc::tcgetattr(terminal.as_raw_fd(), &mut modes), 0);
        [modes.c_iflag, modes.c_oflag, modes.c_lflag]
    }
}

fn cells(count: u16) -> NonZero<u16> {
    NonZero::new(count).unwrap()
}

fn set_size(terminal: &File, ws_row: u16, ws_col: u16) {
    let size = libc::winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request reads one `winsize`.
    assert_eq!(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) }, 0);
}

impl Terminal {
    pub fn run(mut command: Command) -> Self {
        let mut opening = File::options();
        opening.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let (near, mut number) = (opening.open("/dev/ptmx").unwrap(), 0_u32);
        // SAFETY: the request writes one number.
        unsafe {
            assert_eq!(libc::unlockpt(near.as_raw_fd()), 0);
            assert_eq!(libc::ioctl(near.as_raw_fd(), libc::TIOCGPTN, &mut number), 0);
        }
        let far = || opening.open(format!("/dev/pts/{number}")).unwrap();
        set_size(&near, 40, 120);
        command.stdin(far()).stdout(far()).stderr(far()).env("TERM", "xterm");
        // SAFETY: the closure makes only system calls, which take no pointers.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                // Tests that run in the background or under `nohup` inherit these as ignored.
                for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        let (first_modes, emulator) = (modes(&near), vt100::Parser::new(cells(40), cells(120), 0));
        let child = command.spawn().unwrap();
        Self { child, received: Vec::new(), shown: 0, near: Some(near), emulator, first_modes }
    }

    fn near(&self) -> &File {
        self.near.as_ref().unwrap()
    }

    /// False once nothing has the terminal open any more.
    fn receive(&mut self, since: Instant) -> bool {
        let left = Timespec::try_from(PATIENCE.saturating_sub(since.elapsed())).unwrap();
        let ready =
            rustix::event::poll(&mut [PollFd::new(self.near(), PollFlags::IN)], Some(&left));
        assert!(ready == Ok(1) && since.elapsed() < PATIENCE, "stuck at:\n{}", self.screen());
        let mut bytes = [0; 1 << 16];
        let length = self.near().read(&mut bytes).unwrap_or(0);
        self.received.extend(&bytes[..length]);
        let whole = self.received[self.shown..].utf8_chunks().next().map_or("", |it| it.valid());
        self.emulator.process(whole.replace('\u{fffd}', STAND_IN).as_bytes());
        self.shown += whole.len();
        length > 0
    }

    pub fn screen(&self) -> String {
        let screen = self.emulator.screen();
        screen
            .rows(0, screen.size().1.get())
            .map(|row| row.replace(STAND_IN, "\u{fffd}") + "\n")
            .collect()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.near().write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn wait_until(&mut self, holds: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        while !holds(&self.screen()) {
            assert!(self.receive(start), "it ended at:\n{}", self.screen());
        }
        self.screen()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text))
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.emulator.screen_mut().set_size(cells(rows), cells(columns));
        set_size(self.near(), rows, columns);
    }

    pub fn hang_up(&mut self) {
        self.near = None;
    }

    pub fn is_taken_over(&self) -> bool {
        self.emulator.screen().alternate_screen()
    }

    /// Waits for the end, and checks that the terminal is as it was.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        let start = Instant::now();
        while self.receive(start) {}
        assert!(!self.is_taken_over() && !self.emulator.screen().hide_cursor());
        assert_eq!(modes(self.near()), self.first_modes);
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // With the leader of its session gone, a started command gets SIGHUP.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
