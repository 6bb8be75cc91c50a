//! Reads a running process's memory without stopping it.

use std::cell::Cell;

use unwinder_common::{Fault, Memory, Repeat};

use super::{Pid, live_thread};

pub struct ProcessMemory {
    pid: Pid,
    thread: Cell<Pid>,
}

impl ProcessMemory {
    pub fn new(pid: Pid) -> Self {
        Self { pid, thread: Cell::new(pid) }
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The bytes at each of `starts`, with few system calls.
    pub fn blocks<const SIZE: usize>(&self, starts: &[u64]) -> Result<Vec<[u8; SIZE]>, Fault> {
        const MOST_AT_ONCE: usize = libc::UIO_MAXIOV as usize;
        let mut blocks = vec![[0; SIZE]; starts.len()];
        for (starts, into) in starts.chunks(MOST_AT_ONCE).zip(blocks.chunks_mut(MOST_AT_ONCE)) {
            let places: Vec<_> = starts.iter().map(|start| place(*start, SIZE)).collect();
            self.gather(&places, into.as_flattened_mut())?;
        }
        Ok(blocks)
    }

    fn gather(&self, places: &[libc::iovec], into: &mut [u8]) -> Result<(), Fault> {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        // SAFETY: the call writes only `into`, and `places` are addresses in the other process.
        let read = |thread: Pid| unsafe {
            libc::process_vm_readv(thread as _, &local, 1, places.as_ptr(), places.len() as _, 0)
        };
        let mut length = read(self.thread.get());
        if length < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH) {
            self.thread.set(live_thread(self.pid));
            length = read(self.thread.get());
        }
        if length == into.len() as isize { Ok(()) } else { Err(Fault) }
    }
}

fn place(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: length }
}

impl Repeat for ProcessMemory {}

impl Memory for ProcessMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.gather(&[place(address, into.len())], into)
    }
}
