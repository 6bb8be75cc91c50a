//! Finishes a native walk for which the kernel lacked a mapping or a rule, and supplies them.

use std::ops::Range;

use bytemuck::Zeroable;
use unwinder_common::jit::Anchor;
use unwinder_common::native::{Host, NativeFrame, NativeWalk, Registers};
use unwinder_common::python::Entry;
use unwinder_common::record::{MOST_FRAMES, StackPage};
use unwinder_common::rule::{Kind, Rule};
use unwinder_common::{Fault, Memory, PAGE_SIZE, Repeat, Stop, arch};

use super::Unwind;
use super::binary::Binary;
use super::jit_anchor::{self, Scene};
use super::space::{Code, Mapping, Space};
use super::target::Target;
use crate::cfi::Page;
use crate::process::ProcessMemory;

/// The copied stack and the process's code. The live stack has moved on, and is never read.
pub struct SampleMemory<'a> {
    /// In order of address.
    pub stack: &'a [StackPage],
    pub space: Space,
    pub process: ProcessMemory,
}

impl Repeat for SampleMemory<'_> {}

impl Memory for SampleMemory<'_> {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Result<(), Fault> {
        while !into.is_empty() {
            let offset = (address % PAGE_SIZE) as usize;
            let piece =
                into.split_off_mut(..into.len().min(PAGE_SIZE as usize - offset)).ok_or(Fault)?;
            match self.stack.binary_search_by_key(&(address - offset as u64), |page| page.address) {
                Ok(page) => piece.copy_from_slice(&self.stack[page].bytes[offset..][..piece.len()]),
                Err(_) => match &self.space.get(address).ok_or(Fault)?.1.code {
                    Code::File { binary, bias } => {
                        let bytes =
                            binary.elf.read(address.wrapping_sub(*bias), piece.len() as u64);
                        piece.copy_from_slice(&bytes.map_err(|_| Fault)?);
                    }
                    _ => self.process.read(address, piece)?,
                },
            }
            address = address.wrapping_add(piece.len() as u64);
        }
        Ok(())
    }
}

/// Where the rules that a walk finds go, so that the next one need not come to the agent.
pub trait Supply {
    fn unwind(&self) -> Unwind;
    /// Says whether the kernel had the mapping already.
    fn mapping(&mut self, space: &Space, range: Range<u64>, mapping: &Mapping, now: u64) -> bool;
    /// `missed_at` is the time of a sample for which the kernel lacked a rule on this page.
    fn page(&mut self, source: u32, page: &Page, missed_at: Option<u64>);
}

/// For a walk without the kernel program.
pub struct Unsupplied;

impl Supply for Unsupplied {
    fn unwind(&self) -> Unwind {
        Unwind::Auto
    }

    fn mapping(&mut self, _: &Space, _: Range<u64>, _: &Mapping, _: u64) -> bool {
        false
    }

    fn page(&mut self, _: u32, _: &Page, _: Option<u64>) {}
}

pub struct ColdWalk<'a, M, S> {
    pub target: &'a mut Target,
    pub memory: &'a M,
    pub supply: &'a mut S,
    pub python: &'a [Entry],
    /// The frames that the kernel found, to which the rest are added.
    pub frames: &'a mut Vec<NativeFrame>,
    pub time: u64,
}

struct Walker<'a, M, S> {
    walk: ColdWalk<'a, M, S>,
    rule: Rule,
    /// The stack pointer of the frame at which the kernel gave up.
    first_frame: u64,
    /// That of a frame which the JIT's anchor did not fit.
    not_jit: Option<u64>,
}

impl<M: Memory, S: Supply> ColdWalk<'_, M, S> {
    pub fn run(self, registers: &Registers) -> Stop {
        let (mut walk, memory) = (NativeWalk::zeroed(), self.memory);
        walk.registers = *registers;
        let mut walker = Walker {
            walk: self,
            rule: Rule::zeroed(),
            first_frame: registers.stack_pointer(),
            not_jit: None,
        };
        loop {
            let stop = walk.run(memory, &mut walker, MOST_FRAMES + 1);
            let stack_pointer = walk.registers.stack_pointer();
            match stop {
                Stop::Cold if walker.rule.kind == Kind::Jit => walker.not_jit = Some(stack_pointer),
                // The step needed proof, and its return address is not in code at all.
                Stop::Cold => {
                    let last = NativeFrame::new(
                        walk.registers.instruction(),
                        stack_pointer,
                        Zeroable::zeroed(),
                    );
                    return walker.push(last).err().unwrap_or(Stop::BadReturnAddress);
                }
                Stop::StackUnreadable => return Stop::StackCopy,
                stop => return stop,
            }
        }
    }
}

impl<M: Memory, S: Supply> Host for Walker<'_, M, S> {
    fn rule(&mut self, registers: &Registers) -> Result<&Rule, Stop> {
        let space = self.walk.target.space.clone();
        let (range, mapping) = space.get(registers.instruction()).ok_or(Stop::BadReturnAddress)?;
        let had_mapping = self.walk.supply.mapping(&space, range.clone(), mapping, self.walk.time);
        let missed_at = (had_mapping && registers.stack_pointer() == self.first_frame)
            .then_some(self.walk.time);
        self.rule = match &mapping.code {
            Code::File { binary, bias } => self.rule_in_file(binary, *bias, registers, missed_at),
            Code::Generated { source, has_rules } => match self.rule_of_python(&space, registers) {
                Ok(rule) => rule,
                Err(is_certain) => {
                    let Target { generated, memory, .. } = &mut *self.walk.target;
                    let page = generated.page(*source, range, registers.instruction(), memory);
                    if is_certain {
                        has_rules.set(true);
                        self.walk.supply.page(*source, page, missed_at.and(Some(u64::MAX)));
                    }
                    let rule = page.row(registers.instruction()).map(|row| row.rule);
                    let rule = rule.filter(|rule| rule.kind != Kind::AskAgent);
                    self.walk.supply.unwind().allow(rule.unwrap_or(Rule::of(Kind::NoUnwindInfo)))
                }
            },
            Code::Unreadable => {
                self.push(NativeFrame::new(
                    registers.instruction(),
                    registers.stack_pointer(),
                    Zeroable::zeroed(),
                ))?;
                return Err(Stop::FileUnreadable);
            }
        };
        Ok(&self.rule)
    }

    fn jit_anchor(&self) -> &Anchor {
        &self.walk.target.jit
    }

    fn marker_above(&mut self, stack_pointer: u64) -> Option<u64> {
        let markers = self.walk.python.iter().filter(|entry| entry.is_marker());
        markers.map(|marker| marker.address).filter(|marker| *marker > stack_pointer).min()
    }

    fn push(&mut self, frame: NativeFrame) -> Result<(), Stop> {
        if self.walk.frames.len() + self.walk.python.len() >= MOST_FRAMES as usize {
            return Err(Stop::TooDeep);
        }
        self.walk.frames.push(frame);
        Ok(())
    }
}

impl<M: Memory, S: Supply> Walker<'_, M, S> {
    fn rule_in_file(
        &mut self,
        binary: &Binary,
        bias: u64,
        registers: &Registers,
        mut missed_at: Option<u64>,
    ) -> Rule {
        let (elf, address) = (&binary.elf, registers.instruction().wrapping_sub(bias));
        let mut rules = binary.rules.borrow_mut();
        if rules.page(elf, address).row(address).is_none() {
            rules.derive_around(elf, address);
            missed_at = Some(u64::MAX);
        }
        let page = rules.page(elf, address);
        let rule = page.row(address).map(|row| row.rule);
        let is_compact = rule.is_some_and(|rule| rule.kind != Kind::AskAgent);
        self.walk.supply.page(binary.source, page, missed_at.filter(|_| is_compact));
        let rule = if is_compact {
            rule
        } else {
            rules.evaluate(elf, address, registers, self.walk.memory)
        };
        self.walk.supply.unwind().allow(rule.unwrap_or(Rule::of(Kind::LostRegister)))
    }

    /// The rule if this is a trampoline or JIT code. The error says whether it is certainly neither.
    fn rule_of_python(&mut self, space: &Space, registers: &Registers) -> Result<Rule, bool> {
        let (address, stack_pointer) = (registers.instruction(), registers.stack_pointer());
        let marker = self.marker_above(stack_pointer);
        let ColdWalk { target, memory, supply, time, .. } = &mut self.walk;
        let (own, built_in) = (target.generated.template.as_deref(), arch::trampoline_templates());
        if let Some(rule) =
            own.into_iter().chain(&built_in).find_map(|template| template.rule_at(*memory, address))
        {
            return Ok(rule);
        }
        if target.generated.named(address).is_none() {
            target.generated.read_more(target.pid, &target.memory, *time);
        }
        let may_have_jit =
            |python: &&super::target::Interpreter| jit_anchor::APPLIES && python.minor >= 13;
        let interpreter = target.interpreter.as_ref().filter(may_have_jit);
        let Some(interpreter) = interpreter.filter(|_| target.generated.named(address).is_none())
        else {
            return Err(true);
        };
        // A thread that runs no Python runs no JIT code, but its markers may just be unread.
        let scene = Scene {
            interpreter,
            space,
            memory: *memory,
            registers,
            marker: marker.ok_or(target.jit.return_address == 0)?,
        };
        let anchor = scene.anchor().filter(|_| self.not_jit != Some(stack_pointer));
        let keeps_frame_pointer = interpreter.build().jit_entry.is_some();
        match (supply.unwind(), anchor) {
            (Unwind::Dwarf, Some(_)) => return Ok(Rule::of(Kind::NoUnwindInfo)),
            (Unwind::Fp, Some(_)) if !keeps_frame_pointer => {
                return Ok(Rule::of(Kind::NoFramePointer));
            }
            (_, Some(anchor)) => target.jit = anchor,
            (_, None) if target.jit.return_address == 0 || self.not_jit == Some(stack_pointer) => {
                return Err(!scene.may_be_shim());
            }
            (_, None) => {}
        }
        Ok(Rule::of(Kind::Jit))
    }
}
