//! As much of an aarch64 instruction as bears on a frame: where it leads, and what it overwrites.

use unwinder_common::arch::{LINK_REGISTER, STACK_POINTER};

/// Distances are in instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flow {
    Next,
    Call,
    Jump(i64),
    Branch(i64),
    JumpTo(u8),
    ReturnTo(u8),
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    /// Also a move.
    Add {
        to: u8,
        from: u8,
        amount: i64,
    },
    Transfer(Transfer),
}

/// A load or store at a constant distance from a register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Transfer {
    pub is_load: bool,
    /// The whole general registers that it moves, a word apart.
    pub registers: [Option<u8>; 2],
    pub base: u8,
    /// From the base's earlier value.
    pub offset: i64,
    /// What it adds to the base.
    pub writeback: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Instruction {
    pub flow: Flow,
    pub effect: Option<Effect>,
    /// A bit for each register that it may write besides.
    pub overwrites: u32,
}

const CALL_CLOBBERED: u32 = 0x7_ffff | 1 << LINK_REGISTER;

#[derive(Clone, Copy)]
pub(super) struct Word(pub u32);

impl Word {
    pub fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    pub fn signed(self, lowest: u32, count: u32) -> i64 {
        i64::from((self.0 << (32 - lowest - count)) as i32 >> (32 - count))
    }

    pub fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn has(self, bit: u32) -> bool {
        self.bits(bit, 1) == 1
    }

    /// For a field in which 31 is the stack pointer.
    fn register(self, lowest: u32) -> u8 {
        self.bits(lowest, 5) as u8
    }

    /// For a field in which 31 is the zero register.
    fn general(self, lowest: u32) -> Option<u8> {
        Some(self.register(lowest)).filter(|register| *register != STACK_POINTER)
    }

    fn general_bit(self, lowest: u32) -> u32 {
        self.general(lowest).map_or(0, |register| 1 << register)
    }

    pub fn decode(self) -> Instruction {
        match self.bits(25, 4) {
            0b1000 | 0b1001 => self.with_immediate(),
            0b1010 | 0b1011 => self.branch_or_system(),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => self.load_or_store(),
            0b0101 | 0b1101 => self.with_registers(),
            0b0111 | 0b1111 => self.vector(),
            0b0010 => self.scalable_vector(),
            _ => leads(Flow::Trap),
        }
    }

    fn with_immediate(self) -> Instruction {
        let (is_wide, sets_flags) = (self.has(31), self.has(29));
        match self.bits(23, 3) {
            0b010 if is_wide && !sets_flags => {
                let size = i64::from(self.bits(10, 12)) << (12 * self.bits(22, 1));
                let amount = if self.has(30) { -size } else { size };
                does(Effect::Add { to: self.register(0), from: self.register(5), amount }, 0)
            }
            0b010 | 0b011 if !sets_flags => writes(1 << self.register(0)),
            0b100 if self.bits(29, 2) != 0b11 => writes(1 << self.register(0)),
            _ => writes(self.general_bit(0)),
        }
    }

    fn with_registers(self) -> Instruction {
        let is_move = self.is(0xffe0_ffe0, 0xaa00_03e0);
        let is_extended_sum = self.is(0x3fe0_0000, 0x0b20_0000);
        match (self.general(0), self.general(16)) {
            (Some(to), Some(from)) if is_move => does(Effect::Add { to, from, amount: 0 }, 0),
            _ if is_extended_sum => writes(1 << self.register(0)),
            _ => writes(self.general_bit(0)),
        }
    }

    fn branch_or_system(self) -> Instruction {
        let call = Instruction { overwrites: CALL_CLOBBERED, ..leads(Flow::Call) };
        match (self.bits(24, 8), self.bits(21, 3)) {
            (0x14..=0x17, _) => leads(Flow::Jump(self.signed(0, 26))),
            (0x94..=0x97, _) | (0xd6 | 0xd7, 1) => call,
            (0x34 | 0x35 | 0xb4 | 0xb5 | 0x54, _) => leads(Flow::Branch(self.signed(5, 19))),
            (0x36 | 0x37 | 0xb6 | 0xb7, _) => leads(Flow::Branch(self.signed(5, 14))),
            // A system call.
            (0xd4, 0) => writes(1),
            (0xd5, _) => writes(if self.has(21) { self.general_bit(0) } else { 0 }),
            (0xd6 | 0xd7, 0) => leads(Flow::JumpTo(self.register(5))),
            (0xd6, 2) => leads(Flow::ReturnTo(self.general(5).unwrap_or(LINK_REGISTER))),
            _ => leads(Flow::Trap),
        }
    }

    fn load_or_store(self) -> Instruction {
        let (is_vector, base) = (self.has(26), 1 << self.register(5));
        let target = if is_vector { 0 } else { self.general_bit(0) };
        match self.bits(28, 2) {
            0b10 => self.pair(),
            0b11 if self.has(24) || !self.has(21) => self.single(),
            // With an index; atomic; or authenticated, which may write its base back.
            0b11 => writes(target | if self.bits(10, 2) == 0b11 { base } else { 0 }),
            0b01 if !self.has(24) => writes(target),
            0b00 if is_vector => writes(if self.has(23) { base } else { 0 }),
            // Exclusive, ordered, or a comparison, whose status register may be the first of two.
            0b00 => writes(
                target
                    | self.general_bit(10)
                    | self.general_bit(16)
                    | (self.general_bit(16) & 0x1555_5555) << 1,
            ),
            _ => writes(target | base | self.general_bit(16)),
        }
    }

    fn pair(self) -> Instruction {
        let (size, is_vector, is_load) = (self.bits(30, 2), self.has(26), self.has(22));
        let scale = match size {
            _ if is_vector => 2 + size,
            1 if !is_load => 4,
            _ => 2 + size / 2,
        };
        let registers = if is_vector { [None; 2] } else { [self.general(0), self.general(10)] };
        self.transfer(is_load, size == 2, registers, self.signed(15, 7) << scale, self.bits(23, 2))
    }

    fn single(self) -> Instruction {
        let (size, operation) = (self.bits(30, 2), self.bits(22, 2));
        let is_prefetch = (size, operation) == (3, 2);
        let registers = [self.general(0).filter(|_| !self.has(26) && !is_prefetch), None];
        let (distance, indexing) = match self.has(24) {
            true => (i64::from(self.bits(10, 12)) << size, 0),
            false => (self.signed(12, 9), self.bits(10, 2)),
        };
        self.transfer(operation != 0, size == 3, registers, distance, indexing)
    }

    fn transfer(
        self,
        is_load: bool,
        are_whole: bool,
        registers: [Option<u8>; 2],
        distance: i64,
        indexing: u32,
    ) -> Instruction {
        let (offset, writeback) = match indexing {
            0b01 => (0, distance),
            0b11 => (distance, distance),
            _ => (distance, 0),
        };
        let halves = registers.into_iter().flatten().filter(|_| is_load && !are_whole);
        let overwrites = halves.fold(0, |bits, register| bits | 1 << register);
        let registers = if are_whole { registers } else { [None; 2] };
        let base = self.register(5);
        does(Effect::Transfer(Transfer { is_load, registers, base, offset, writeback }), overwrites)
    }

    fn vector(self) -> Instruction {
        let is_conversion = self.is(0x5f20_0000, 0x1e00_0000) || self.is(0x5f20_fc00, 0x1e20_0000);
        let is_to_general = is_conversion && !matches!(self.bits(16, 3), 0b010 | 0b011 | 0b111);
        let is_lane_move = self.is(0xbfe0_ec00, 0x0e00_2c00);
        writes(if is_to_general || is_lane_move { self.general_bit(0) } else { 0 })
    }

    fn scalable_vector(self) -> Instruction {
        let adds_lengths = self.is(0xff20_f000, 0x0420_5000);
        // Counts of elements or of predicates, and a vector's last element.
        let makes_scalar =
            [0x0420_e000, 0x2520_8000, 0x0520_a000].contains(&(self.0 & 0xff20_e000));
        writes(match (adds_lengths, makes_scalar) {
            (true, _) => 1 << self.register(0),
            (_, true) => self.general_bit(0),
            _ => 0,
        })
    }
}

fn leads(flow: Flow) -> Instruction {
    Instruction { flow, effect: None, overwrites: 0 }
}

fn writes(overwrites: u32) -> Instruction {
    Instruction { overwrites, ..leads(Flow::Next) }
}

fn does(effect: Effect, overwrites: u32) -> Instruction {
    Instruction { effect: Some(effect), ..writes(overwrites) }
}
