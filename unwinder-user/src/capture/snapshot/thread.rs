//! What the kernel tells of a thread without stopping it.

use std::io;

use bytemuck::Zeroable;
use unwinder_common::native::Registers;
use unwinder_common::{Memory, arch};

use crate::process::{Pid, registers};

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
    /// Of a tracee that is stopped.
    pub fn of_tracee(tid: Pid) -> io::Result<Self> {
        let (saved, thread_pointer) = registers::of_tracee(tid)?;
        let mut registers = Registers::zeroed();
        arch::load_registers(&mut registers, &saved);
        Ok(Self { registers, thread_pointer, futex: arch::futex_address(&saved) })
    }

    /// For a sleeper.
    pub fn with_frame_pointer(self, frame_pointer: u64) -> Self {
        let mut saved = saved_at(self.registers.stack_pointer(), self.registers.pc());
        saved[arch::FRAME_POINTER_WORD] = frame_pointer;
        Self { registers: registers::of_sleeper(saved, 0), ..self }
    }

    /// `None` if it runs. The kernel tells only the system call, the stack pointer and the pc.
    pub fn of_sleeper(tid: Pid, memory: &impl Memory) -> io::Result<Option<Self>> {
        let text = read(tid, "syscall")?;
        let mut fields = text.split_whitespace();
        let number = fields.next().and_then(|number| number.parse::<i64>().ok());
        let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
        let values: Vec<_> = fields.filter_map(hex).collect();
        let (Some(number), &[.., stack_pointer, pc]) = (number, &values[..]) else {
            return Ok(None);
        };
        Ok(Some(Self {
            registers: registers::of_sleeper(saved_at(stack_pointer, pc), values[0]),
            thread_pointer: registers::thread_pointer_of_sleeper(tid, memory).unwrap_or(0),
            futex: (number == libc::SYS_futex).then_some(values[0]),
        }))
    }
}

fn saved_at(stack_pointer: u64, pc: u64) -> arch::KernelRegisters {
    let mut saved = arch::KernelRegisters::zeroed();
    (saved[arch::STACK_POINTER_WORD], saved[arch::PC_WORD]) = (stack_pointer, pc);
    saved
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
