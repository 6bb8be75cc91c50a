use std::collections::HashMap;

use super::*;
use crate::mix;
use crate::testing::{Image, Noise};

/// Ends in a call on either CPU.
const CALL: [u8; 8] = [0x90, 0x90, 0x90, 0xe8, 0, 0, 0, 0x94];
const ROOT: u64 = 0x9000;

#[derive(Default)]
struct Literal {
    rules: HashMap<u64, Rule>,
    anchor: Anchor,
    marker: Option<u64>,
    frames: Vec<NativeFrame>,
}

impl Host for Literal {
    /// Each function takes up 256 bytes.
    fn rule(&mut self, registers: &Registers) -> Result<&Rule, Stop> {
        self.rules.get(&(registers.instruction() & !0xff)).ok_or(Stop::Cold)
    }

    fn jit_anchor(&self) -> &Anchor {
        &self.anchor
    }

    fn marker_above(&mut self, _: u64) -> Option<u64> {
        self.marker
    }

    fn push(&mut self, frame: NativeFrame) -> Result<(), Stop> {
        self.frames.push(frame);
        Ok(())
    }
}

impl Literal {
    fn with(rules: &[(u64, Rule)]) -> Self {
        Self {
            rules: rules.iter().copied().chain([(ROOT, Rule::of(Kind::Outermost))]).collect(),
            ..Self::default()
        }
    }

    /// The functions on the stack, from a leaf at 0x1000.
    fn walk(&mut self, memory: &Image, stack_pointer: u64, frame_pointer: u64) -> (Vec<u64>, Stop) {
        let mut walk = NativeWalk::zeroed();
        walk.registers.interrupted_at(0x1000);
        walk.registers.values[STACK_POINTER as usize] = stack_pointer;
        walk.registers.values[FRAME_POINTER as usize] = frame_pointer;
        let stop = walk.run(memory, self, 100);
        (self.frames.drain(..).map(|frame| frame.instruction & !0xff).collect(), stop)
    }
}

fn from_stack_pointer(offset: i32) -> Rule {
    Rule {
        return_address: Saved::below_cfa(1),
        ..Rule::offset(Method::Dwarf, STACK_POINTER, offset)
    }
}

#[test]
fn a_return_address_in_a_register_serves_the_leaf_alone() {
    let unsaved =
        |offset| Rule { return_address: Saved::in_register(5), ..from_stack_pointer(offset) };
    let mut host = Literal::with(&[(0x1000, unsaved(0)), (0x2000, unsaved(16))]);
    let mut walk = NativeWalk::zeroed();
    walk.registers.interrupted_at(0x1000);
    walk.registers.values[5] = 0x2010;
    assert_eq!(walk.run(&Image::default(), &mut host, 100), Stop::LostRegister);
    assert_eq!(
        host.frames.iter().map(|frame| frame.instruction).collect::<Vec<_>>(),
        [0x1000, 0x200f]
    );
}

#[test]
fn a_frame_pointer_that_a_callee_saved_leads_through_its_caller() {
    let saves = Rule { frame_pointer: Saved::below_cfa(2), ..from_stack_pointer(16) };
    let mut host = Literal::with(&[(0x1000, saves), (0x2000, Rule::FRAME_POINTER)]);
    let mut memory = Image::default();
    memory.words(0x7_0000, &[0x7_0100, 0x2010]);
    memory.words(0x7_0100, &[0, ROOT + 8]);
    memory.bytes(ROOT, &CALL);
    assert_eq!(host.walk(&memory, 0x7_0000, 0xbad), (vec![0x1000, 0x2000, ROOT], Stop::Root));
    memory.bytes(ROOT, &[0x90; 8]);
    assert_eq!(host.walk(&memory, 0x7_0000, 0xbad), (vec![0x1000, 0x2000], Stop::BadReturnAddress));
}

#[test]
fn a_step_down_the_stack_ends_the_walk() {
    let mut host = Literal::with(&[(0x1000, Rule::FRAME_POINTER)]);
    assert_eq!(
        host.walk(&Image::default(), 0x7_0100, 0x7_0000),
        (vec![0x1000], Stop::BadStackPointer)
    );
}

/// A tail-calling interpreter calls JIT code from a handler, under the frame that holds the marker.
#[test]
fn jit_code_is_left_by_its_anchor_whatever_the_frame_pointer_holds() {
    let (handler, eval) =
        (from_stack_pointer(32), Rule { needs_proof: false, ..Rule::FRAME_POINTER });
    let mut host =
        Literal::with(&[(0x1000, Rule::of(Kind::Jit)), (0x2000, handler), (0x3000, eval)]);
    host.marker = Some(0x7_0200);
    host.anchor = Anchor {
        return_address: 0x2010,
        slot_below_marker: 0x180,
        frame_pointer_from_marker: 0xa0,
    };
    let mut memory = Image::default();
    memory.words(0x7_0080, &[0x2010, 0, 0, 0, 0x3010]);
    memory.words(0x7_02a0, &[0, ROOT + 8]);
    assert_eq!(
        host.walk(&memory, 0x7_0000, 0x7_02a0),
        (vec![0x1000, 0x2000, 0x3000, ROOT], Stop::Root)
    );
    assert_eq!(
        host.walk(&memory, 0x6_f000, 0),
        (vec![], Stop::Cold),
        "too far to be the JIT's frame"
    );
    memory.words(0x7_0080, &[0x2020]);
    assert_eq!(host.walk(&memory, 0x7_0000, 0), (vec![], Stop::Cold), "another call");
}

#[test]
fn on_any_memory_with_any_rules_the_walk_ends_and_never_moves_down() {
    let mut steps = 0;
    for seed in 0..20_000 {
        let random = |index: u64, salt| mix(mix(seed, index), salt) >> 8;
        let rule = |index| Rule {
            kind: [Kind::Offset, Kind::Offset, Kind::Indirect, Kind::Plt, Kind::Jit]
                [random(index, 1) as usize % 5],
            cfa_register: [STACK_POINTER, STACK_POINTER, FRAME_POINTER, BASE_POINTER, 200]
                [random(index, 2) as usize % 5],
            cfa_addend: random(index, 3) as i16,
            frame_pointer: bytemuck::cast(random(index, 4) as i16),
            base_pointer: bytemuck::cast(random(index, 5) as i16),
            ..from_stack_pointer(random(index, 6) as i32 % 32 * 8)
        };
        let rules = (0..257).map(|index| (Noise::BASE - 256 + index * 256, rule(index))).collect();
        let mut host = Literal { rules, marker: Some(random(0, 7)), ..Literal::default() };
        let mut walk = NativeWalk::zeroed();
        walk.registers.values = [Noise::BASE; REGISTER_COUNT];
        walk.registers.interrupted_at(Noise::BASE);
        walk.run(&Noise(seed), &mut host, 1000);
        let heights: Vec<_> = host
            .frames
            .iter()
            .map(NativeFrame::stack_pointer)
            .take_while(|at| at >> 32 == 0)
            .collect();
        assert!(heights.is_sorted(), "seed {seed}");
        steps += heights.len().saturating_sub(1);
    }
    assert!(steps > 1000);
}
