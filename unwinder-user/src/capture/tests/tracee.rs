//! A child that runs one instruction at a time.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use bytemuck::Zeroable;
use unwinder_common::arch;
use unwinder_common::native::Registers;

pub struct Tracee(Child);

impl Tracee {
    /// Runs the command until it raises SIGUSR1.
    pub fn start(command: &mut Command) -> Self {
        // SAFETY: the closure makes one system call, which takes no pointers.
        unsafe {
            command.pre_exec(|| {
                if libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) < 0 {
                    Err(std::io::Error::last_os_error())
                } else {
                    Ok(())
                }
            })
        };
        let tracee = Self(command.spawn().unwrap());
        assert_eq!(tracee.wait(), libc::SIGTRAP);
        assert_eq!(tracee.resume(libc::PTRACE_CONT), libc::SIGUSR1);
        tracee
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// False once it has raised SIGUSR2.
    pub fn step(&self) -> bool {
        self.resume(libc::PTRACE_SINGLESTEP) == libc::SIGTRAP
    }

    fn resume(&self, request: u32) -> i32 {
        // SAFETY: these requests take no pointers.
        assert_eq!(unsafe { libc::ptrace(request, self.pid(), 0, 0) }, 0);
        self.wait()
    }

    fn wait(&self) -> i32 {
        let mut status = 0;
        // SAFETY: the call writes only `status`.
        unsafe { libc::waitpid(self.pid() as i32, &mut status, 0) };
        assert!(libc::WIFSTOPPED(status), "it ended with {status:#x}");
        libc::WSTOPSIG(status)
    }

    /// With the thread pointer.
    pub fn registers(&self) -> (Registers, u64) {
        let (saved, thread_pointer) = crate::process::registers::of_tracee(self.pid()).unwrap();
        let mut registers = Registers::zeroed();
        arch::load_registers(&mut registers, &saved);
        (registers, thread_pointer)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", self.pid()));
        let _ = std::fs::remove_file(format!("/tmp/jit-{}.dump", self.pid()));
    }
}
