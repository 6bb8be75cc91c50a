//! Rules against the tables of real files, and against a table that is made to waste time.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use bytemuck::Zeroable;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EvaluationResult, Location, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};
use unwinder_common::arch::{self, BASE_POINTER, FRAME_POINTER, KernelRegisters};
use unwinder_common::jit::Anchor;
use unwinder_common::native::{Host, NativeFrame, NativeWalk, Registers};
use unwinder_common::rule::{Kind, Rule, RulePart};
use unwinder_common::{Fault, Memory, PAGE_SIZE, Repeat, Stop, mix};
use unwinder_testkit::{native, pythons, skip};

use super::FileRules;
use super::compact::{Bytes, eh_frame};
use crate::elf::ElfFile;
use crate::process;

type Table<'a> = gimli::EhFrame<Bytes<'a>>;
type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

/// This program's shared libraries, which are in part assembly; an interpreter; and the hard cases.
fn real_files() -> Vec<(PathBuf, ElfFile)> {
    let regions = process::executable_regions(std::process::id()).unwrap();
    let libraries = regions.into_iter().map(|region| region.file.path);
    let mut paths: Vec<_> = libraries.filter(|it| it.to_string_lossy().contains(".so")).collect();
    paths.extend(skip::required(pythons::get("3.13")).map(|python| python.executable));
    paths.push(native::libraries().unwrap().join("libcases.so"));
    let open = |path| ElfFile::new(File::open(path).unwrap()).unwrap();
    paths.iter().map(|path| (path.clone(), open(path.clone()))).collect()
}

/// Reads the section from end to end, and not through its header as the rules do.
fn each_row(elf: &ElfFile, mut visit: impl FnMut(&Table, &Fde, &UnwindTableRow<usize>)) {
    let section = elf.section(".eh_frame").unwrap();
    let data = elf.section_data(section).unwrap();
    let (table, bases) = (eh_frame(&data), BaseAddresses::default().set_eh_frame(section.address));
    let (mut entries, mut context) = (table.entries(&bases), UnwindContext::new());
    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(Table::cie_from_offset).unwrap();
        let mut rows = fde.rows(&table, &bases, &mut context).unwrap();
        while let Some(row) = rows.next_row().unwrap().filter(|_| !fde.is_signal_trampoline()) {
            visit(&table, &fde, row);
        }
    }
}

/// Each word is another address far up the stack.
struct Scrambled;

impl Repeat for Scrambled {}

impl Memory for Scrambled {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        for (at, word) in (address..).step_by(8).zip(into.chunks_mut(8)) {
            let value = 1 << 36 | mix(1, at) >> 32 << 3;
            word.copy_from_slice(&value.to_le_bytes()[..word.len()]);
        }
        Ok(())
    }
}

fn registers_at(pc: u64) -> Registers {
    let mut saved: KernelRegisters = std::array::from_fn(|word| (word as u64 + 2) << 28);
    (saved[arch::PC_WORD], saved[arch::STACK_POINTER_WORD]) = (pc, 1 << 28);
    let mut registers = Registers::zeroed();
    arch::load_registers(&mut registers, &saved);
    registers
}

/// The caller's stack pointer, pc, frame pointer and base pointer.
type Caller = [Option<u64>; 4];

fn by_gimli(table: &Table, fde: &Fde, row: &UnwindTableRow<usize>, pc: u64) -> Caller {
    let registers = registers_at(pc);
    let value = |register: Register| match usize::from(register.0) {
        arch::REGISTER_COUNT => Some(pc),
        _ => registers.get(register.0 as u8),
    };
    let run = |expression: &UnwindExpression<usize>, initial: Option<u64>| {
        let mut evaluation = expression.get(table).unwrap().evaluation(fde.cie().encoding());
        initial.inspect(|cfa| evaluation.set_initial_value(*cfa));
        let mut need = evaluation.evaluate().unwrap();
        while need != EvaluationResult::Complete {
            need = match need {
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(gimli::Value::Generic(value(register)?))
                }
                EvaluationResult::RequiresMemory { address, .. } => evaluation
                    .resume_with_memory(gimli::Value::Generic(Scrambled.word(address).ok()?)),
                _ => return None,
            }
            .unwrap();
        }
        let Location::Address { address } = evaluation.result()[0].location else { return None };
        Some(address)
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            value(*register).map(|base| base.wrapping_add_signed(*offset))
        }
        CfaRule::Expression(expression) => run(expression, None),
    };
    let callers = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => value(register),
        Some(RegisterRule::Register(other)) => value(other),
        Some(RegisterRule::Offset(offset)) => Scrambled.word(cfa?.wrapping_add_signed(offset)).ok(),
        Some(RegisterRule::Expression(place)) => Scrambled.word(run(&place, cfa)?).ok(),
        Some(_) => None,
    };
    let [frame, base] = [FRAME_POINTER, BASE_POINTER].map(|it| callers(Register(it.into())));
    let column = fde.cie().return_address_register();
    // The one table that is known to be wrong: that of glibc's resolver on aarch64.
    let is_resolver = cfg!(target_arch = "aarch64")
        && row.register(column) == Some(RegisterRule::Offset(8))
        && matches!(row.cfa(), CfaRule::RegisterAndOffset { register: Register(31), .. })
        && [frame, base] == [FRAME_POINTER, BASE_POINTER].map(|it| registers.get(it));
    [cfa.map(|cfa| cfa + if is_resolver { 16 } else { 0 }), callers(column), frame, base]
}

struct OneRule(Rule, Anchor);

impl Host for OneRule {
    fn rule(&mut self, _: &Registers) -> Result<&Rule, Stop> {
        Ok(&self.0)
    }

    fn jit_anchor(&self) -> &Anchor {
        &self.1
    }

    fn marker_above(&mut self, _: u64) -> Option<u64> {
        None
    }

    fn push(&mut self, _: NativeFrame) -> Result<(), Stop> {
        Ok(())
    }
}

fn by_walker(rule: Rule, pc: u64) -> Result<Caller, Stop> {
    let mut walk = NativeWalk::zeroed();
    walk.registers = registers_at(pc);
    let stop = walk.run(&Scrambled, &mut OneRule(rule, Anchor::default()), 1);
    let after = walk.registers;
    let kept = [FRAME_POINTER, BASE_POINTER].map(|register| after.get(register));
    let caller = [Some(after.stack_pointer()), Some(after.pc()), kept[0], kept[1]];
    if stop == Stop::TooDeep { Ok(caller) } else { Err(stop) }
}

#[test]
fn compact_rules_agree_with_gimlis_full_evaluation_at_every_address_of_real_files() {
    let (mut agreed, mut left_to_agent) = (0, 0);
    for (path, elf) in real_files() {
        let (mut rules, mut page) = (FileRules::default(), (u64::MAX, Vec::new()));
        each_row(&elf, |table, fde, row| {
            let mut checked = None;
            for pc in row.start_address()..row.end_address() {
                if page.0 != pc / PAGE_SIZE {
                    let for_kernel = rules.page(&elf, pc).for_kernel();
                    page = (pc / PAGE_SIZE, RulePart::split(&for_kernel).collect());
                }
                let mut found = page.1.iter().map(|part| *part.rule_at((pc % PAGE_SIZE) as u16));
                let mut rule = found.find(|rule| rule.kind != Kind::NextPart).unwrap();
                agreed += 1;
                // The same rule gives the same step, unless it depends on the pc.
                if checked.replace(rule) == Some(rule) && rule.kind != Kind::Plt {
                    continue;
                }
                if rule.kind == Kind::AskAgent {
                    left_to_agent += 1;
                    let evaluated = rules.evaluate(&elf, pc, &registers_at(pc), &Scrambled);
                    let Some(evaluated) = evaluated else { continue };
                    rule = evaluated;
                }
                let truth = by_gimli(table, fde, row, pc);
                let is_true = match by_walker(rule, pc) {
                    Ok(caller) => caller == truth,
                    Err(Stop::Root | Stop::LostRegister) => truth[..2].contains(&None),
                    Err(Stop::BadStackPointer) => truth[0] < Some(registers_at(pc).stack_pointer()),
                    Err(_) => false,
                };
                assert!(is_true, "{path:?} at {pc:#x}: {rule:?} is not {row:?}");
            }
        });
    }
    println!("{agreed} addresses, with {left_to_agent} rows that are left to the agent");
    assert!(agreed > 500_000 && (1..100).contains(&left_to_agent));
}

/// A frame can be described in more ways than one, so only like is compared with like.
#[test]
#[cfg(target_arch = "aarch64")]
fn derived_rules_agree_with_the_tables_of_real_files() {
    use unwinder_common::rule::Place;
    for (path, elf) in real_files() {
        let text = elf.section(".text").unwrap();
        let derived =
            super::derive(&elf.section_data(text).unwrap(), text.address, super::Start::Unknown, 0);
        let (mut rules, mut compared, mut wrong) = (FileRules::default(), 0, Vec::new());
        for (pc, own) in derived
            .iter()
            .flat_map(|row| row.range.clone().step_by(4).zip(std::iter::repeat(row.rule)))
        {
            let Some(truth) = rules.page(&elf, pc).row(pc).map(|row| row.rule) else { continue };
            if (truth.kind, truth.cfa_register) != (Kind::Offset, own.cfa_register) {
                continue;
            }
            let slots = |rule: Rule| {
                [rule.return_address, rule.frame_pointer, rule.base_pointer].map(|it| it.place())
            };
            let differs =
                |pair| matches!(pair, (Place::AtCfa(one), Place::AtCfa(other)) if one != other);
            compared += 1;
            if own.cfa_offset != truth.cfa_offset
                || slots(own).into_iter().zip(slots(truth)).any(differs)
            {
                wrong.push(pc);
            }
        }
        println!("{path:?}: {compared} of {} compared, {} differ", text.size / 4, wrong.len());
        assert!(
            compared > text.size / 8 && wrong.is_empty(),
            "{:x?}",
            &wrong[..wrong.len().min(60)]
        );
    }
}

/// A file whose header lists one entry for each byte of a page, and another for its last byte. Each
/// has `padding` idle bytes.
fn file_with_wasteful_table(padding: u32) -> ElfFile {
    const HEADER: u32 = 0x2000;
    const CIE: u32 = HEADER + 12 + 8 * 4096;
    const RULE: u32 = CIE + 24;
    let (waste, size) = (RULE + 20 + padding, RULE + 2 * (20 + padding));
    let mut words =
        vec![0x464c_457f, 0x01_0102, 0, 0, 3, 1, 0, 0, 64, 0, 0, 0, 0, 56 << 16 | 64, 2, 0];
    for (kind, start) in [(object::elf::PT_LOAD, 0), (object::elf::PT_GNU_EH_FRAME, HEADER)] {
        words.extend([kind, 5, start, 0, start, 0, 0, 0, size - start, 0, size - start, 0, 0, 0]);
    }
    words.resize(HEADER as usize / 4, 0);
    words.extend([0x3b03_1b01, CIE - HEADER - 4, 4096]);
    let entry = |start: u32| {
        [start.wrapping_sub(HEADER), if start == 0x1fff { RULE } else { waste } - HEADER]
    };
    words.extend((0x1000..0x2000).flat_map(entry));
    // "zR" with absolute addresses of four bytes; the CFA is register 7 plus 8, above the return address.
    words.extend([20, 0, 0x0052_7a01, 0x0110_7801, 0x0807_0c03, 0x0190]);
    words.extend([16 + padding, RULE + 4 - CIE, 0x1fff, 1, 0]);
    words.resize(waste as usize / 4, 0);
    words.extend([16 + padding, waste + 4 - CIE, 0x1000, 1, 0]);
    words.resize(size as usize / 4, 0);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytemuck::cast_slice(&words)).unwrap();
    ElfFile::new(file).unwrap()
}

#[test]
fn a_table_that_lists_one_huge_entry_again_and_again_is_given_up() {
    let reaches_end = |padding| {
        FileRules::default().page(&file_with_wasteful_table(padding), 0x1000).row(0x1fff).is_some()
    };
    assert!(reaches_end(40));
    assert!(!reaches_end(100_000));
}
