//! Learns how the eval loop calls JIT code, from a sample that is in it.

use unwinder_common::arch::{self, FRAME_POINTER, STACK_POINTER};
use unwinder_common::jit::{Anchor, LARGEST_FRAME};
use unwinder_common::native::Registers;
use unwinder_common::rule::Kind;
use unwinder_common::{Memory, PAGE_SIZE};

use super::space::{Code, Space};
use super::target::Interpreter;
use crate::cfi;

/// On aarch64, JIT code gets the rules that its instructions show, like other generated code.
pub const APPLIES: bool = cfg!(target_arch = "x86_64");
/// Before 3.15, the shim is copied to the head of each executor, which starts a page.
const LONGEST_SHIM: u64 = 160;
/// The shim saves at most this many bytes of registers.
const LARGEST_SHIM_FRAME: u64 = 96;
/// The eval loop may have pushed this many bytes of arguments.
const MOST_ARGUMENTS: u64 = 32;

pub struct Scene<'a, M> {
    pub interpreter: &'a Interpreter,
    pub space: &'a Space,
    pub memory: &'a M,
    pub registers: &'a Registers,
    /// The nearest one above the stack pointer.
    pub marker: u64,
}

impl<M: Memory> Scene<'_, M> {
    /// `None` unless the stack shows the shim between the eval loop and this frame.
    pub fn anchor(&self) -> Option<Anchor> {
        let stack_pointer = self.registers.stack_pointer();
        if self.interpreter.build().jit_entry.is_some() {
            let slot = self.registers.get(FRAME_POINTER)?.checked_add(8)?;
            let is_near = slot.wrapping_sub(stack_pointer) <= LARGEST_FRAME;
            let return_address =
                self.call_from_interpreter(slot).filter(|_| is_near && self.is_under_shim(slot))?;
            return Some(Anchor { return_address, ..Anchor::default() });
        }
        let slots = (stack_pointer..self.marker.min(stack_pointer.saturating_add(LARGEST_FRAME)))
            .step_by(8);
        let mut anchors = slots
            .filter(|slot| self.is_under_shim(*slot))
            .filter_map(|slot| self.recovery_from(slot));
        // A second one is a stale word, and there is no telling which.
        anchors.next().filter(|_| anchors.next().is_none())
    }

    /// Whether this frame may be a shim itself, which proves nothing either way.
    pub fn may_be_shim(&self) -> bool {
        let stack_pointer = self.registers.stack_pointer();
        let mut slots =
            (stack_pointer..stack_pointer.saturating_add(LARGEST_SHIM_FRAME)).step_by(8);
        self.interpreter.build().jit_entry.is_none()
            && self.registers.pc() % PAGE_SIZE < LONGEST_SHIM
            && slots.any(|slot| self.recovery_from(slot).is_some())
    }

    fn is_under_shim(&self, slot: u64) -> bool {
        let is_in_shim = |address: u64| match &self.interpreter.build().jit_entry {
            Some(shim) => shim.contains(&address.wrapping_sub(self.interpreter.bias)),
            None => address % PAGE_SIZE < LONGEST_SHIM && self.space.is_generated(address),
        };
        let lowest = slot.saturating_sub(LARGEST_SHIM_FRAME).max(self.registers.stack_pointer());
        (lowest..slot).step_by(8).any(|at| self.memory.word(at).is_ok_and(is_in_shim))
    }

    /// The anchor, if the frame that `slot` returns to fits the marker.
    fn recovery_from(&self, slot: u64) -> Option<Anchor> {
        let return_address = self.call_from_interpreter(slot)?;
        let Interpreter { binary, bias, .. } = self.interpreter;
        let call = return_address.wrapping_sub(*bias).wrapping_sub(1);
        let row = binary.rules.borrow_mut().page(&binary.elf, call).row(call)?.clone();
        let bottom = slot + 8;
        let (cfa, has_frame_pointer) = match (row.rule.kind, row.rule.cfa_register) {
            (Kind::Offset, STACK_POINTER) => {
                (bottom.checked_add_signed(row.rule.cfa_offset.into())?, false)
            }
            (Kind::Offset, FRAME_POINTER) => {
                let least = bottom.checked_add(self.frame_size(row.function?)?)?;
                let mut tops = (least..=least.checked_add(MOST_ARGUMENTS)?).step_by(8);
                (tops.find(|top| self.return_address_at(top - 8).is_some())?, true)
            }
            _ => return None,
        };
        // In a tail-calling interpreter, the call is in a handler just under the eval loop's frame.
        let caller = self.return_address_at(cfa.checked_sub(8)?)?.wrapping_sub(*bias);
        let is_handler = self.interpreter.build().eval.iter().any(|eval| eval.contains(&caller));
        (self.marker < cfa || is_handler).then_some(())?;
        let frame_pointer =
            cfa.wrapping_sub(row.rule.cfa_offset as u64).wrapping_sub(self.marker) as i64;
        Some(Anchor {
            return_address,
            slot_below_marker: (self.marker.checked_sub(slot)?).try_into().ok()?,
            frame_pointer_from_marker: if has_frame_pointer {
                frame_pointer.try_into().ok()?
            } else {
                0
            },
        })
    }

    /// A split part has no prologue of its own, and the part that calls JIT code is the eval loop's.
    fn frame_size(&self, function: u64) -> Option<u64> {
        let binary = &self.interpreter.binary;
        let first_rule = binary.rules.borrow_mut().page(&binary.elf, function).row(function)?.rule;
        let is_whole = first_rule.cfa_register == STACK_POINTER;
        let start = if is_whole { function } else { self.interpreter.build().eval.first()?.start };
        cfi::frame_size(&binary.elf.read(start, 256).ok()?)
    }

    fn return_address_at(&self, slot: u64) -> Option<u64> {
        let address = self.memory.word(slot).ok()?;
        self.space.get(address)?;
        arch::ends_in_call(self.memory.word(address.wrapping_sub(8)).ok()?).then_some(address)
    }

    fn call_from_interpreter(&self, slot: u64) -> Option<u64> {
        let address = self.return_address_at(slot)?;
        let code = &self.space.get(address)?.1.code;
        matches!(code, Code::File { binary, .. } if binary.source == self.interpreter.binary.source)
            .then_some(address)
    }
}
