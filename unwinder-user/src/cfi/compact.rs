//! Turns the rows of a frame description entry into compact rules.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, Operation, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Vendor,
};
use unwinder_common::Memory;
use unwinder_common::arch::{BASE_POINTER, FRAME_POINTER, REGISTER_COUNT, STACK_POINTER};
use unwinder_common::native::Registers;
use unwinder_common::rule::{Kind, Method, Place, Rule, Saved};

use super::Row;

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// On both CPUs, its number follows those of the general registers.
const PC: Register = Register(REGISTER_COUNT as u16);
/// Tells what one opcode means: on aarch64, that the return address is signed from here on.
const VENDOR: Vendor =
    if cfg!(target_arch = "aarch64") { Vendor::AArch64 } else { Vendor::Default };

pub(super) fn eh_frame(data: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(data, LittleEndian);
    section.set_vendor(VENDOR);
    section
}

pub(super) fn debug_frame(data: &[u8]) -> DebugFrame<Bytes<'_>> {
    let mut section = DebugFrame::new(data, LittleEndian);
    section.set_vendor(VENDOR);
    section
}

/// A frame description entry, with what it takes to run it.
pub(super) struct Entry<'a, S> {
    pub section: S,
    pub bases: BaseAddresses,
    pub fde: FrameDescriptionEntry<Bytes<'a>>,
}

impl<'a, S: UnwindSection<Bytes<'a>>> Entry<'a, S> {
    /// The rows up to the first damaged one.
    pub fn rows(&self) -> Vec<Row> {
        let function = Some(self.fde.initial_address());
        if self.fde.is_signal_trampoline() {
            // In `rt_sigreturn`, the pc is just past the last instruction.
            let range = self.fde.initial_address()..self.fde.end_address().saturating_add(1);
            let function = function.map(|start| start.saturating_add(1));
            return vec![Row { range, rule: Rule::of(Kind::Signal), function }];
        }
        let (mut rows, mut context) = (Vec::<Row>::new(), UnwindContext::new());
        let Ok(mut table) = self.fde.rows(&self.section, &self.bases, &mut context) else {
            return rows;
        };
        while let Ok(Some(row)) = table.next_row() {
            let rule = self.compact(row).unwrap_or(Rule::of(Kind::AskAgent));
            let range = row.start_address()..row.end_address().min(self.fde.end_address());
            match rows.last_mut() {
                Some(last) if last.rule == rule => last.range.end = range.end,
                _ => rows.push(Row { range, rule, function }),
            }
        }
        rows
    }

    fn compact(&self, row: &UnwindTableRow<usize>) -> Option<Rule> {
        let column = self.fde.cie().return_address_register();
        let return_address = match (row.register(column), general(column)) {
            (Some(RegisterRule::Undefined), _) => return Some(Rule::of(Kind::Outermost)),
            (None | Some(RegisterRule::SameValue), Some(link)) => Saved::in_register(link),
            (None, None) => return Some(Rule::of(Kind::NoUnwindInfo)),
            (rule, _) => self.saved(rule, row.cfa())?,
        };
        let saved = |register: u8| self.saved(row.register(Register(register.into())), row.cfa());
        Some(with_plts_push(Rule {
            return_address,
            frame_pointer: saved(FRAME_POINTER)?,
            base_pointer: saved(BASE_POINTER)?,
            ..self.cfa(row.cfa())?
        }))
    }

    fn cfa(&self, cfa: &CfaRule<usize>) -> Option<Rule> {
        let offset_from = |register: &Register, offset: &i64| {
            Some(Rule::offset(Method::Dwarf, general(*register)?, (*offset).try_into().ok()?))
        };
        let expression = match cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                return offset_from(register, offset);
            }
            CfaRule::Expression(expression) => self.operations(expression)?,
        };
        let [Operation::RegisterOffset { register, offset, .. }, rest @ ..] = &expression[..]
        else {
            return None;
        };
        use Operation::{
            And, Deref, Ge, Plus, PlusConstant, RegisterOffset, Shl, UnsignedConstant,
        };
        let (kind, addend) = match rest {
            [] => (Kind::Offset, 0),
            [Deref { size: 8, .. }] => (Kind::Indirect, 0),
            [Deref { size: 8, .. }, PlusConstant { value }] => (Kind::Indirect, *value),
            [
                RegisterOffset { register: PC, offset: 0, .. },
                UnsignedConstant { value: 15 },
                And,
                UnsignedConstant { value: pushed_from },
                Ge,
                UnsignedConstant { value: 3 },
                Shl,
                Plus,
            ] => (Kind::Plt, *pushed_from),
            _ => return None,
        };
        Some(Rule { kind, cfa_addend: addend.try_into().ok()?, ..offset_from(register, offset)? })
    }

    fn saved(&self, rule: Option<RegisterRule<usize>>, cfa: &CfaRule<usize>) -> Option<Saved> {
        Saved::new(match rule {
            None | Some(RegisterRule::SameValue) => Place::Unchanged,
            Some(RegisterRule::Undefined) => Place::Lost,
            Some(RegisterRule::Offset(distance)) => match (distance.try_into(), cfa) {
                (Ok(distance), _) => Place::AtCfa(distance),
                // On aarch64, GCC saves registers at the bottom of a frame, however large.
                (_, CfaRule::RegisterAndOffset { register, offset }) => {
                    near(*register, offset.checked_add(distance)?)?
                }
                _ => return None,
            },
            Some(RegisterRule::Register(register)) => {
                general(register).map_or(Place::Lost, Place::InRegister)
            }
            Some(RegisterRule::Expression(expression)) => match self.operations(&expression)?[..] {
                [Operation::RegisterOffset { register, offset, .. }] => near(register, offset)?,
                _ => return None,
            },
            Some(_) => return None,
        })
    }

    fn operations(
        &self,
        expression: &UnwindExpression<usize>,
    ) -> Option<Vec<Operation<Bytes<'a>>>> {
        // It is parsed anew for each row, and none that a compact rule holds is longer.
        (expression.length <= 32).then_some(())?;
        let mut operations =
            expression.get(&self.section).ok()?.operations(self.fde.cie().encoding());
        std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()
    }

    /// A rule that holds for these registers alone, where no compact rule holds for all.
    pub fn evaluate(
        &self,
        address: u64,
        registers: &Registers,
        memory: &impl Memory,
    ) -> Option<Rule> {
        let mut context = UnwindContext::new();
        let row = self
            .fde
            .unwind_info_for_address(&self.section, &self.bases, &mut context, address)
            .ok()?;
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(general(*register)?)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => self.run(expression, None, registers, memory)?,
        };
        let saved = |register: Register| match row.register(register) {
            Some(RegisterRule::Expression(expression)) => {
                let at = self.run(&expression, Some(cfa), registers, memory)?;
                Saved::new(Place::AtCfa((at.wrapping_sub(cfa) as i64).try_into().ok()?))
            }
            rule => self.saved(rule, row.cfa()),
        };
        let height = cfa.wrapping_sub(registers.stack_pointer()) as i64;
        let column = self.fde.cie().return_address_register();
        Some(Rule {
            return_address: match (saved(column)?, general(column)) {
                (Saved::UNCHANGED, Some(link)) => Saved::in_register(link),
                (saved, _) => saved,
            },
            frame_pointer: saved(Register(FRAME_POINTER.into())).unwrap_or(Saved::LOST),
            base_pointer: saved(Register(BASE_POINTER.into())).unwrap_or(Saved::LOST),
            ..Rule::offset(Method::Dwarf, STACK_POINTER, height.try_into().ok()?)
        })
    }

    fn run(
        &self,
        expression: &UnwindExpression<usize>,
        cfa: Option<u64>,
        registers: &Registers,
        memory: &impl Memory,
    ) -> Option<u64> {
        let mut evaluation =
            expression.get(&self.section).ok()?.evaluation(self.fde.cie().encoding());
        evaluation.set_max_iterations(256);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut need = evaluation.evaluate().ok()?;
        loop {
            need = match need {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    let mut word = [0; 8];
                    memory.read(address, word.get_mut(..size.into())?).ok()?;
                    evaluation.resume_with_memory(gimli::Value::Generic(u64::from_le_bytes(word)))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = if register == PC {
                        registers.pc()
                    } else {
                        registers.get(general(register)?)?
                    };
                    evaluation.resume_with_register(gimli::Value::Generic(value))
                }
                _ => return None,
            }
            .ok()?;
        }
        match evaluation.result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

/// On aarch64, the table of glibc's `_dl_runtime_resolve` leaves out the two words that the PLT has
/// pushed. No other function has its return address above its CFA.
fn with_plts_push(rule: Rule) -> Rule {
    let is_resolver = cfg!(target_arch = "aarch64")
        && (rule.kind, rule.cfa_register) == (Kind::Offset, STACK_POINTER)
        && rule.return_address.place() == Place::AtCfa(8)
        && [rule.frame_pointer, rule.base_pointer] == [Saved::UNCHANGED; 2];
    let cfa_offset = rule.cfa_offset.saturating_add(16);
    if is_resolver {
        Rule { cfa_offset, return_address: Saved::below_cfa(1), ..rule }
    } else {
        rule
    }
}

fn near(register: Register, offset: i64) -> Option<Place> {
    match general(register)? {
        FRAME_POINTER => Some(Place::AtFramePointer(offset.try_into().ok()?)),
        STACK_POINTER => Some(Place::AtStackPointer(offset.try_into().ok()?)),
        _ => None,
    }
}

fn general(register: Register) -> Option<u8> {
    (usize::from(register.0) < REGISTER_COUNT).then_some(register.0 as u8)
}

/// The rows in a jitdump's table for the `size` bytes of code at `address`.
pub fn rows_of_generated_code(table: &[u8], address: u64, size: u64) -> Vec<Row> {
    let section = eh_frame(table);
    // The table's addresses are relative to where `perf inject` would put it.
    let table_address = address.wrapping_add(size.wrapping_add(7) & !7);
    let bases = BaseAddresses::default().set_eh_frame(table_address);
    let (mut entries, mut rows) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
        {
            rows.extend(Entry { section, bases: bases.clone(), fde }.rows());
        }
    }
    rows.retain(|row| row.range.start.wrapping_sub(address) < size);
    rows
}
