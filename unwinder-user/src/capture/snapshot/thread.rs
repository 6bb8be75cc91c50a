//! What the kernel tells of a thread without stopping it.

use std::io;

use bytemuck::Zeroable;
use unwinder_common::native::Registers;
use unwinder_common::{Memory, arch};

use crate::process::Pid;

/// The C library's description of a thread is no larger than this.
const LARGEST_THREAD_BLOCK: u64 = 2048;

fn read(tid: Pid, entry: &str) -> io::Result<String> {
    let bytes = std::fs::read(format!("/proc/{tid}/task/{tid}/{entry}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Sleeping,
    Uninterruptible,
    Stopped,
    Exited,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Sleeping => "sleeping",
            Self::Uninterruptible => "uninterruptible",
            Self::Stopped => "stopped",
            Self::Exited => "exited",
        }
    }
}

#[derive(PartialEq)]
pub struct Status {
    pub state: State,
    pub tracer: Option<Pid>,
    /// How often it has left a CPU.
    switches: u64,
}

impl Status {
    /// `None` if the thread is gone.
    pub fn of(tid: Pid) -> Option<Self> {
        let text = read(tid, "status").ok()?;
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let number = |key| value(key)?.parse::<u64>().ok();
        Some(Self {
            state: match value("State:")?.bytes().next()? {
                b'R' => State::Running,
                b'D' | b'I' => State::Uninterruptible,
                b'T' | b't' => State::Stopped,
                b'Z' | b'X' => State::Exited,
                _ => State::Sleeping,
            },
            tracer: number("TracerPid:").filter(|pid| *pid != 0).map(|pid| pid as Pid),
            switches: number("voluntary_ctxt_switches:")? + number("nonvoluntary_ctxt_switches:")?,
        })
    }
}

/// Where a thread is in its program.
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    pub registers: Registers,
    /// Zero if unknown.
    pub thread_pointer: u64,
    /// The address of the futex on which it sleeps.
    pub futex: Option<u64>,
}

impl Position {
    pub fn new(saved: &libc::user_regs_struct) -> Self {
        // SAFETY: the structure is nothing but words, and begins with these.
        let words = unsafe { &*std::ptr::from_ref(saved).cast::<arch::KernelRegisters>() };
        let mut registers = Registers::zeroed();
        arch::load_registers(&mut registers, words);
        let futex = (saved.orig_rax == libc::SYS_futex as u64).then_some(saved.rdi);
        Self { registers, thread_pointer: saved.fs_base, futex }
    }

    /// For a sleeper.
    pub fn with_frame_pointer(self, rbp: u64) -> Self {
        let (rsp, rip) = (self.registers.stack_pointer(), self.registers.pc());
        let saved = libc::user_regs_struct { rsp, rip, rbp, ..no_registers() };
        Self { registers: Self::new(&saved).registers, ..self }
    }

    /// `None` if it runs. The kernel tells only the stack pointer and the pc, so the other
    /// registers are zero, and a step that needs one of them fails.
    pub fn of_sleeper(tid: Pid, memory: &impl Memory) -> io::Result<Option<Self>> {
        let text = read(tid, "syscall")?;
        let mut fields = text.split_whitespace();
        let number = fields.next().and_then(|number| number.parse::<i64>().ok());
        let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
        let values: Vec<_> = fields.filter_map(hex).collect();
        let (Some(number), &[.., rsp, rip]) = (number, &values[..]) else { return Ok(None) };
        Ok(Some(Self::new(&libc::user_regs_struct {
            rsp,
            rip,
            orig_rax: number as u64,
            rdi: values[0],
            fs_base: thread_pointer(tid, memory).unwrap_or(0),
            ..no_registers()
        })))
    }
}

pub fn no_registers() -> libc::user_regs_struct {
    // SAFETY: the structure is nothing but words.
    unsafe { std::mem::zeroed() }
}

/// glibc gives the kernel the address of a list in each thread's block, and the block starts with
/// its own address in its first and third word.
fn thread_pointer(tid: Pid, memory: &impl Memory) -> Option<u64> {
    const ALIGNMENT: u64 = 64;
    let (mut list, mut size) = (0_u64, 0_usize);
    // SAFETY: the call writes one word to each of the two.
    unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut list, &raw mut size) };
    let starts = (0..LARGEST_THREAD_BLOCK / ALIGNMENT)
        .map_while(|step| (list & !(ALIGNMENT - 1)).checked_sub(step * ALIGNMENT));
    starts
        .into_iter()
        .find(|start| memory.word(*start) == Ok(*start) && memory.field(*start, 16) == Ok(*start))
}

pub fn name(tid: Pid) -> String {
    read(tid, "comm").unwrap_or_default().trim_end_matches('\n').to_owned()
}

/// The function in which a thread sleeps.
pub fn wait_channel(tid: Pid) -> Option<String> {
    let name = read(tid, "wchan").ok().filter(|name| name != "0")?;
    Some(function(&name).to_owned())
}

/// Outermost first. Only root may read it.
pub fn kernel_stack(tid: Pid) -> Vec<String> {
    let text = read(tid, "stack").unwrap_or_default();
    let symbols = text.lines().rev().filter_map(|line| line.split(' ').nth(1));
    symbols.filter(|symbol| !symbol.starts_with("0x")).map(|it| function(it).to_owned()).collect()
}

/// Without the offset, and the compiler's suffixes.
fn function(symbol: &str) -> &str {
    symbol.split(['+', '.']).next().unwrap_or(symbol)
}
