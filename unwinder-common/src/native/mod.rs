//! The native walk: one step from a frame to its caller at each turn.

use bytemuck::{Pod, Zeroable};

use crate::arch::{self, BASE_POINTER, FRAME_POINTER, REGISTER_COUNT, STACK_POINTER};
use crate::jit::{self, Anchor};
use crate::memory::Window;
use crate::rule::{Kind, Method, Place, Rule, Saved};
use crate::{Memory, PAGE_SIZE, Stop, opaque};

/// How much of the stack one read copies. More would mostly be the insides of large frames.
const STACK_WORDS: usize = 128;

/// A frame's registers, as far as they are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pc: u64,
    /// A bit for each of `values`.
    known: u32,
    /// One if `pc` is a return address, which lies after the instruction being run.
    after_call: u32,
    pub(crate) values: [u64; REGISTER_COUNT],
}

impl Registers {
    pub(crate) fn interrupted_at(&mut self, pc: u64) {
        (self.pc, self.known, self.after_call) = (pc, u32::MAX, 0);
    }

    pub fn forget(&mut self, register: u8) {
        self.known &= !1_u32.wrapping_shl(register.into());
    }

    pub fn pc(&self) -> u64 {
        self.pc
    }

    /// An address inside the instruction being run.
    pub fn instruction(&self) -> u64 {
        self.pc.wrapping_sub(self.after_call.into())
    }

    pub fn stack_pointer(&self) -> u64 {
        self.values[STACK_POINTER as usize]
    }

    pub fn get(&self, register: u8) -> Option<u64> {
        let index = register as usize % REGISTER_COUNT;
        (index == register as usize && self.known >> index & 1 == 1).then(|| self.values[index])
    }

    fn return_to(&mut self, pc: u64, stack_pointer: u64, frame: Restored, base: Restored) {
        (self.pc, self.after_call) = (pc, 1);
        self.values[STACK_POINTER as usize] = stack_pointer;
        self.values[FRAME_POINTER as usize] = frame.value;
        self.values[BASE_POINTER as usize] = base.value;
        self.known = 1 << STACK_POINTER
            | u32::from(frame.is_known) << FRAME_POINTER
            | u32::from(base.is_known) << BASE_POINTER;
    }
}

/// A caller's register. An `Option` would leave a stack slot unwritten, and read it all the same,
/// which Linux 6.1 forbids.
struct Restored {
    value: u64,
    is_known: bool,
}

impl Restored {
    const LOST: Self = Self { value: 0, is_known: false };

    #[inline(always)]
    fn new(value: Option<u64>) -> Self {
        value.map_or(Self::LOST, |value| Self { value: opaque(value), is_known: true })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct NativeFrame {
    /// An address inside the instruction being run.
    pub instruction: u64,
    stack_pointer_and_method: u64,
}

impl NativeFrame {
    pub fn new(instruction: u64, stack_pointer: u64, method: Method) -> Self {
        Self { instruction, stack_pointer_and_method: stack_pointer << 8 | method as u64 }
    }

    /// This frame as the last of its walk.
    pub fn without_step(self) -> Self {
        Self::new(self.instruction, self.stack_pointer(), Method::None)
    }

    /// The frame's lowest address, which is its callee's CFA.
    pub fn stack_pointer(&self) -> u64 {
        self.stack_pointer_and_method >> 8
    }

    /// How the walk stepped from this frame to its caller.
    pub fn method(&self) -> Method {
        Method::ALL[self.stack_pointer_and_method as usize % Method::ALL.len()]
    }
}

/// What a native walk needs from the kernel program or from the agent.
pub trait Host {
    /// The rule for the frame that has these registers.
    fn rule(&mut self, registers: &Registers) -> Result<&Rule, Stop>;
    fn jit_anchor(&self) -> &Anchor;
    /// The nearest marker that the Python walk found above `stack_pointer`.
    fn marker_above(&mut self, stack_pointer: u64) -> Option<u64>;
    fn push(&mut self, frame: NativeFrame) -> Result<(), Stop>;
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct NativeWalk {
    /// After [`Stop::Cold`], those of the frame at which another walk can go on.
    pub registers: Registers,
    stop: Stop,
    stack: Window<STACK_WORDS>,
}

impl NativeWalk {
    /// Walks from `self.registers`, pushing at most `limit` frames, leaf first.
    pub fn run<M: Memory>(&mut self, memory: &M, host: &mut impl Host, limit: u32) -> Stop {
        self.stack.forget();
        self.stop = Stop::TooDeep;
        M::repeat(limit, |_| self.advance(memory, host).map_err(|stop| self.stop = stop).is_ok());
        self.stop
    }

    fn advance(&mut self, memory: &impl Memory, host: &mut impl Host) -> Result<(), Stop> {
        let (instruction, stack_pointer) =
            (self.registers.instruction(), self.registers.stack_pointer());
        let rule = host.rule(&self.registers)?;
        let step = match rule.kind {
            Kind::AskAgent | Kind::NextPart => Err(Stop::Cold),
            Kind::Offset | Kind::Indirect | Kind::Plt => self.follow(memory, rule),
            Kind::Jit => self.leave_jit(memory, host),
            // A handler can have a stack of its own, so this step alone may move down.
            Kind::Signal => (arch::leave_signal_frame(&mut self.registers, memory))
                .map(|()| rule.method)
                .map_err(|_| Stop::StackUnreadable),
            Kind::Outermost => Err(Stop::Root),
            Kind::NoUnwindInfo => Err(Stop::NoUnwindInfo),
            Kind::LostRegister => Err(Stop::LostRegister),
            Kind::NoFramePointer => Err(Stop::NoFramePointer),
        };
        if step != Err(Stop::Cold) {
            host.push(NativeFrame::new(instruction, stack_pointer, step.unwrap_or(Method::None)))?;
        }
        step.map(drop)
    }

    fn follow(&mut self, memory: &impl Memory, rule: &Rule) -> Result<Method, Stop> {
        let base = self.registers.get(rule.cfa_register).ok_or(Stop::LostRegister)?;
        let mut cfa = base.wrapping_add_signed(rule.cfa_offset.into());
        if rule.kind == Kind::Indirect {
            cfa = self.stack_word(memory, cfa)?.wrapping_add_signed(rule.cfa_addend.into());
        } else if rule.kind == Kind::Plt && self.registers.pc % 16 >= rule.cfa_addend as u64 {
            cfa = cfa.wrapping_add(8);
        }
        // An interrupted function that holds its return address in a register needs no stack.
        let least = if arch::CALLS_PUSH { self.registers.after_call } else { 0 };
        if cfa < self.registers.stack_pointer().wrapping_add(least.into()) {
            return Err(Stop::BadStackPointer);
        }
        let base = Restored::new(self.restore(memory, rule.base_pointer, BASE_POINTER, cfa).ok());
        let frame =
            Restored::new(self.restore(memory, rule.frame_pointer, FRAME_POINTER, cfa).ok());
        let pc = self.restore(memory, rule.return_address, u8::MAX, cfa)?;
        let pc = arch::without_signature(pc, memory);
        if rule.needs_proof {
            // The kernel cannot page code in, but the agent can read it from its file.
            let before = memory.word(pc.wrapping_sub(8)).map_err(|_| Stop::Cold)?;
            if !arch::ends_in_call(before) {
                return Err(Stop::BadReturnAddress);
            }
        }
        self.registers.return_to(pc, cfa, frame, base);
        Ok(rule.method)
    }

    #[inline(always)]
    fn restore(
        &mut self,
        memory: &impl Memory,
        saved: Saved,
        register: u8,
        cfa: u64,
    ) -> Result<u64, Stop> {
        let value_of = |register| self.registers.get(register).ok_or(Stop::LostRegister);
        let (base, offset) = match saved.place() {
            Place::Unchanged => return value_of(register),
            Place::InRegister(other) => return value_of(other),
            Place::Lost => return Err(Stop::LostRegister),
            Place::AtCfa(offset) => (cfa, offset),
            Place::AtFramePointer(offset) => (value_of(FRAME_POINTER)?, offset),
            Place::AtStackPointer(offset) => (self.registers.stack_pointer(), offset),
        };
        self.stack_word(memory, base.wrapping_add_signed(offset.into()))
    }

    /// Whatever does not fit the anchor goes to the agent, which may find other generated code.
    fn leave_jit(&mut self, memory: &impl Memory, host: &mut impl Host) -> Result<Method, Stop> {
        let anchor = *host.jit_anchor();
        let stack_pointer = self.registers.stack_pointer();
        let (slot, frame, method) = if anchor.slot_below_marker == 0 {
            let shim = self.registers.get(FRAME_POINTER).ok_or(Stop::Cold)?;
            let frame = Restored::new(self.stack_word(memory, shim).ok());
            (shim.wrapping_add(8), frame, Method::JitFramePointer)
        } else {
            let marker = host.marker_above(stack_pointer).ok_or(Stop::Cold)?;
            let distance = i64::from(anchor.frame_pointer_from_marker);
            let frame =
                Restored::new((distance != 0).then_some(marker.wrapping_add_signed(distance)));
            (marker.wrapping_sub(anchor.slot_below_marker.into()), frame, Method::JitRecovery)
        };
        if anchor.return_address == 0
            || slot.wrapping_sub(stack_pointer) > jit::LARGEST_FRAME
            || self.stack_word(memory, slot) != Ok(anchor.return_address)
        {
            return Err(Stop::Cold);
        }
        self.registers.return_to(
            anchor.return_address,
            slot.wrapping_add(8),
            frame,
            Restored::LOST,
        );
        Ok(method)
    }

    #[inline(always)]
    fn stack_word(&mut self, memory: &impl Memory, address: u64) -> Result<u64, Stop> {
        if self.stack.find(address, 8).is_none() {
            self.load_stack(memory, address);
        }
        self.stack.find(address, 8).map(|at| self.stack.word(at)).ok_or(Stop::StackUnreadable)
    }

    /// One read serves the frames above `address` too, as far as its page goes.
    #[inline(never)]
    fn load_stack(&mut self, memory: &impl Memory, address: u64) {
        let in_page = (PAGE_SIZE - address % PAGE_SIZE).clamp(8, Window::<STACK_WORDS>::BYTES);
        // A failure leaves the window empty.
        let _ = self.stack.load(memory, address, in_page);
    }
}

#[cfg(test)]
mod tests;
