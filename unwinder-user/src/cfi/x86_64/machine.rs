//! What x86-64 instructions do to a function's frame, followed symbolically from its entry.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use unwinder_common::arch::{BASE_POINTER, FRAME_POINTER, REGISTER_COUNT, STACK_POINTER};
use unwinder_common::rule::{Kind, Method, Place, Rule, Saved};

const CALL_CLOBBERED: [u8; 9] = [0, 1, 2, 4, 5, 8, 9, 10, 11];
const MOST_SLOTS: usize = 32;
/// The base of stack addresses that are known from the CFA.
const CFA: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Unknown,
    /// The caller's value of this register.
    Callers(u8),
    Stack(StackAddress),
}

/// An offset from the CFA, or from the stack pointer that the instruction at `base` made.
#[derive(Clone, Copy, Debug, PartialEq)]
struct StackAddress {
    base: u64,
    offset: i64,
}

impl Value {
    fn plus(self, amount: i64) -> Self {
        match self {
            Self::Stack(at) => {
                Self::Stack(StackAddress { offset: at.offset.wrapping_add(amount), ..at })
            }
            _ => Self::Unknown,
        }
    }

    fn offset_from_cfa(self) -> Option<i64> {
        match self {
            Self::Stack(StackAddress { base: CFA, offset }) => Some(offset),
            _ => None,
        }
    }
}

/// What is known before an instruction.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Machine {
    registers: [Value; REGISTER_COUNT],
    slots: Vec<(StackAddress, Value)>,
    outermost: bool,
}

impl Machine {
    pub fn on_entry(outermost: bool) -> Self {
        let mut registers = [Value::Unknown; REGISTER_COUNT];
        registers[usize::from(STACK_POINTER)] =
            Value::Stack(StackAddress { base: CFA, offset: -8 });
        for saved in [FRAME_POINTER, BASE_POINTER] {
            registers[usize::from(saved)] = Value::Callers(saved);
        }
        Self { registers, slots: Vec::new(), outermost }
    }

    /// Whether a `ret` would find the return address; `None` if that cannot be told.
    pub fn is_balanced(&self) -> Option<bool> {
        self.frame_size().filter(|_| !self.outermost).map(|size| size == 8)
    }

    /// The distance from the stack pointer up to the CFA.
    pub fn frame_size(&self) -> Option<i64> {
        self.get(STACK_POINTER).offset_from_cfa()?.checked_neg()
    }

    /// Keeps only what `other` also knows, and says whether that changed anything.
    pub fn meet(&mut self, other: &Self) -> bool {
        let before = self.clone();
        for (own, theirs) in self.registers.iter_mut().zip(other.registers) {
            if *own != theirs {
                *own = Value::Unknown;
            }
        }
        self.slots.retain(|slot| other.slots.contains(slot));
        self.outermost &= other.outermost;
        *self != before
    }

    pub fn rule(&self) -> Option<Rule> {
        if self.outermost {
            return Some(Rule::of(Kind::Outermost));
        }
        let from_register = |register| {
            let offset = self.get(register).offset_from_cfa()?.checked_neg()?;
            Some(Rule::offset(Method::Prologue, register, offset.try_into().ok()?))
        };
        let preferred = [FRAME_POINTER, STACK_POINTER, BASE_POINTER];
        let cfa = (preferred.into_iter().find_map(from_register))
            .or_else(|| self.cfa_in_slot())
            .or_else(|| (0..REGISTER_COUNT as u8).find_map(from_register))?;
        let (frame_pointer, base_pointer) = (self.saved(FRAME_POINTER), self.saved(BASE_POINTER));
        Some(Rule { frame_pointer, base_pointer, needs_proof: true, ..cfa })
    }

    /// A function that aligns its stack may keep the old stack pointer in the new frame.
    fn cfa_in_slot(&self) -> Option<Rule> {
        let Value::Stack(top) = self.get(STACK_POINTER) else { return None };
        self.slots.iter().filter(|(at, _)| at.base == top.base).find_map(|(at, value)| {
            let offset = at.offset.checked_sub(top.offset)?.try_into().ok()?;
            let cfa_addend = value.offset_from_cfa()?.checked_neg()?.try_into().ok()?;
            Some(Rule {
                kind: Kind::Indirect,
                cfa_addend,
                ..Rule::offset(Method::Prologue, STACK_POINTER, offset)
            })
        })
    }

    fn saved(&self, register: u8) -> Saved {
        let wanted = Value::Callers(register);
        if self.get(register) == wanted {
            return Saved::UNCHANGED;
        }
        let slot = self.slots.iter().find(|(at, value)| at.base == CFA && *value == wanted);
        slot.and_then(|(at, _)| Saved::new(Place::AtCfa(at.offset.try_into().ok()?)))
            .unwrap_or(Saved::LOST)
    }

    pub fn execute(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let target = whole_register(instruction, 0);
        let immediate = || instruction.try_immediate(1).ok().map(|value| value as i64);
        let top = self.get(STACK_POINTER);
        match (instruction.mnemonic(), target, immediate()) {
            (Mnemonic::Push, ..) if instruction.stack_pointer_increment() == -8 => {
                self.store(top.plus(-8), 8, self.operand(instruction, 0));
                self.set(STACK_POINTER, top.plus(-8));
            }
            (Mnemonic::Pop, Some(target), _) => self.pop_into(target, top),
            (Mnemonic::Leave, ..) => self.pop_into(FRAME_POINTER, self.get(FRAME_POINTER)),
            (Mnemonic::Mov, Some(target), _) => self.set(target, self.operand(instruction, 1)),
            (Mnemonic::Mov, ..) if instruction.op0_kind() == OpKind::Memory => {
                let size = instruction.memory_size().size() as i64;
                self.store(self.address(instruction), size, self.operand(instruction, 1));
            }
            (Mnemonic::Lea, Some(target), _) => self.set(target, self.address(instruction)),
            (Mnemonic::Add, Some(target), Some(amount)) => {
                self.set(target, self.get(target).plus(amount))
            }
            (Mnemonic::Sub, Some(target), Some(amount)) => {
                self.set(target, self.get(target).plus(amount.wrapping_neg()));
            }
            _ => self.execute_other(instruction, info),
        }
        if self.get(STACK_POINTER) == Value::Unknown && top != Value::Unknown {
            self.set(
                STACK_POINTER,
                Value::Stack(StackAddress { base: instruction.next_ip(), offset: 0 }),
            );
        }
    }

    fn execute_other(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            let by_system_call = [0, 2, 11];
            let is_call = instruction.mnemonic() == Mnemonic::Call;
            for register in if is_call { &CALL_CLOBBERED[..] } else { &by_system_call } {
                self.set(*register, Value::Unknown);
            }
            return;
        }
        // The ABI has a thread's first function clear the frame pointer, which no other may lose.
        let clears = |operand| instruction.op_register(operand).full_register() == Register::RBP;
        let is_unsaved =
            !self.slots.iter().any(|(_, value)| *value == Value::Callers(FRAME_POINTER));
        let is_only_copy =
            self.registers.iter().filter(|value| **value == Value::Callers(FRAME_POINTER)).count()
                == 1;
        if instruction.mnemonic() == Mnemonic::Xor && clears(0) && clears(1) {
            self.outermost |=
                is_unsaved && is_only_copy && self.saved(FRAME_POINTER) == Saved::UNCHANGED;
        }
        let (top, address) = (self.get(STACK_POINTER), self.address(instruction));
        let info = info.info(instruction);
        if instruction.op0_kind() == OpKind::Memory && writes(info.op0_access()) {
            self.store(address, instruction.memory_size().size() as i64, Value::Unknown);
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            if let Some(register) = dwarf_number(used.register().full_register()) {
                self.set(register, Value::Unknown);
            }
        }
        if instruction.stack_pointer_increment() != 0 {
            self.set(STACK_POINTER, top.plus(instruction.stack_pointer_increment().into()));
        }
    }

    fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: u8, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    fn pop_into(&mut self, register: u8, top: Value) {
        self.set(STACK_POINTER, top.plus(8));
        self.set(register, self.load(top));
    }

    fn operand(&self, instruction: &Instruction, operand: u32) -> Value {
        match whole_register(instruction, operand) {
            Some(register) => self.get(register),
            None if instruction.op_kind(operand) == OpKind::Memory => {
                self.load(self.address(instruction))
            }
            None => Value::Unknown,
        }
    }

    fn address(&self, instruction: &Instruction) -> Value {
        match (dwarf_number(instruction.memory_base()), instruction.memory_index()) {
            (Some(base), Register::None) => {
                self.get(base).plus(instruction.memory_displacement64() as i64)
            }
            _ => Value::Unknown,
        }
    }

    fn load(&self, address: Value) -> Value {
        self.slots
            .iter()
            .find(|(at, _)| Value::Stack(*at) == address)
            .map_or(Value::Unknown, |slot| slot.1)
    }

    /// A store through an unknown pointer is taken to miss the saved registers.
    fn store(&mut self, address: Value, size: i64, value: Value) {
        let Value::Stack(address) = address else { return };
        let overlaps =
            |at: &StackAddress| (-7..size).contains(&at.offset.wrapping_sub(address.offset));
        self.slots.retain(|(at, _)| at.base != address.base || !overlaps(at));
        if value != Value::Unknown && size == 8 && self.slots.len() < MOST_SLOTS {
            self.slots.push((address, value));
        }
    }
}

fn writes(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

fn whole_register(instruction: &Instruction, operand: u32) -> Option<u8> {
    let is_register =
        operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register;
    is_register.then(|| dwarf_number(instruction.op_register(operand)))?
}

fn dwarf_number(register: Register) -> Option<u8> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| BY_ENCODING[register.number()])
}
