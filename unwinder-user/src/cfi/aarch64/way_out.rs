//! What a function's way out shows of its frame, followed backwards an instruction at a time.

use unwinder_common::arch::{BASE_POINTER, FRAME_POINTER, LINK_REGISTER, STACK_POINTER};
use unwinder_common::rule::{Method, Place, Rule, Saved};

use super::instruction::{Effect, Instruction, Transfer};

/// The registers that hold what the caller needs, once the function has returned.
const KEPT: [u8; 3] = [LINK_REGISTER, FRAME_POINTER, BASE_POINTER];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spot {
    Register(u8),
    /// At this distance from the CFA.
    Slot(i64),
    Lost,
}

/// From where the rest of the function takes the caller's stack pointer and registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct WayOut {
    cfa_register: u8,
    cfa_offset: i64,
    /// Those of [`KEPT`].
    spots: [Spot; 3],
}

impl WayOut {
    /// At an instruction that leaves for good, with `pushed` bytes still on the stack.
    pub fn new(return_address: u8, pushed: i64) -> Self {
        let spots = [return_address, FRAME_POINTER, BASE_POINTER].map(Spot::Register);
        Self { cfa_register: STACK_POINTER, cfa_offset: pushed, spots }
    }

    /// `None` if the instruction hides where the stack pointer or the return address came from.
    /// So it is after a call that does not return, where the next function begins.
    pub fn before(mut self, instruction: &Instruction) -> Option<Self> {
        let is_overwritten = |register: u8| instruction.overwrites >> register & 1 == 1;
        if is_overwritten(self.cfa_register) {
            return None;
        }
        self.trace(|register| is_overwritten(register).then_some(Spot::Lost));
        match instruction.effect {
            Some(Effect::Add { to, from, amount }) => {
                if self.cfa_register == to {
                    (self.cfa_register, self.cfa_offset) = (from, self.cfa_offset + amount);
                }
                let is_move = amount == 0 && from != STACK_POINTER;
                let source = if is_move { Spot::Register(from) } else { Spot::Lost };
                self.trace(|register| (register == to).then_some(source));
            }
            Some(Effect::Transfer(transfer)) => self.undo(&transfer)?,
            None => {}
        }
        let lowest = if self.cfa_register == STACK_POINTER { -self.cfa_offset } else { i64::MIN };
        for spot in &mut self.spots {
            if matches!(*spot, Spot::Slot(at) if !(lowest..0).contains(&at)) {
                *spot = Spot::Lost;
            }
        }
        (lowest <= 0 && self.spots[0] != Spot::Lost).then_some(self)
    }

    fn undo(&mut self, transfer: &Transfer) -> Option<()> {
        let Transfer { is_load, registers, base, offset, writeback } = *transfer;
        let is_in_frame = base == self.cfa_register;
        if is_in_frame {
            self.cfa_offset += writeback;
        }
        self.trace(|register| (register == base && writeback != 0).then_some(Spot::Lost));
        for (register, distance) in registers.into_iter().zip([0, 8]) {
            let Some(register) = register else { continue };
            let slot = Spot::Slot(offset + distance - self.cfa_offset);
            if is_load && register == self.cfa_register {
                return None;
            }
            for (spot, kept) in self.spots.iter_mut().zip(KEPT) {
                *spot = match (is_load, is_in_frame, *spot) {
                    (true, true, Spot::Register(holder)) if holder == register => slot,
                    (true, false, Spot::Register(holder)) if holder == register => Spot::Lost,
                    (false, true, own) if own == slot => Spot::Register(register),
                    // This may be the store that fills the slot, by another name for the frame.
                    (false, false, Spot::Slot(_)) if register == kept && base == STACK_POINTER => {
                        Spot::Lost
                    }
                    (.., own) => own,
                };
            }
        }
        Some(())
    }

    /// `source` says where a register's value was before, if not in that register.
    fn trace(&mut self, source: impl Fn(u8) -> Option<Spot>) {
        for spot in &mut self.spots {
            if let Spot::Register(register) = *spot {
                *spot = source(register).unwrap_or(*spot);
            }
        }
    }

    pub fn rule(&self) -> Option<Rule> {
        let saved = |spot| match spot {
            Spot::Register(register) => Some(Saved::in_register(register)),
            Spot::Slot(at) => Saved::new(Place::AtCfa(at.try_into().ok()?)),
            Spot::Lost => None,
        };
        let kept = |index: usize| match self.spots[index] {
            spot if spot == Spot::Register(KEPT[index]) => Saved::UNCHANGED,
            spot => saved(spot).unwrap_or(Saved::LOST),
        };
        Some(Rule {
            return_address: saved(self.spots[0])?,
            frame_pointer: kept(1),
            base_pointer: kept(2),
            needs_proof: true,
            ..Rule::offset(Method::Prologue, self.cfa_register, self.cfa_offset.try_into().ok()?)
        })
    }
}
