//! The symbols that unwinding needs. Names for people come from `symbols`.

use std::ffi::CStr;
use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, U32, elf};

use super::{ElfFile, Header, LARGEST_READ, Rationed, Section};

type Symbol = elf::Sym64<LE>;

/// For the dynamic linker's tables: enough for two million symbols.
const EXPORT_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub address: u64,
    /// Zero if unknown.
    pub size: u32,
    name: u32,
}

impl ElfFile {
    /// The addresses of those of `names` that the file defines for the dynamic linker.
    pub fn exports<const N: usize>(&self, names: [&str; N]) -> [Option<Range<u64>>; N] {
        let cache = Rationed::new(self.file(), EXPORT_BYTES);
        let found = || {
            let sections = Header::parse(&cache).ok()?.sections(LE, &cache).ok()?;
            let symbols = sections.symbols(LE, &cache, elf::SHT_DYNSYM).ok()?;
            let hashes = sections.gnu_hash(LE, &cache).ok()?;
            if let Some(table) = sections.iter().find(|it| it.sh_type(LE) == elf::SHT_GNU_HASH) {
                table.data_as_array(LE, &cache).ok()?.first_chunk().filter(|it| is_sound(it))?;
            }
            let versions = Default::default();
            Some(names.map(|name| {
                let name = name.as_bytes();
                let symbol = match &hashes {
                    Some((table, _)) => {
                        table.find(LE, name, elf::gnu_hash(name), None, &symbols, &versions)?.1
                    }
                    None => {
                        symbols.iter().find(|symbol| symbols.symbol_name(LE, symbol) == Ok(name))?
                    }
                };
                let start = symbol.st_value(LE);
                (!symbol.is_undefined(LE)).then(|| start..start.saturating_add(symbol.st_size(LE)))
            }))
        };
        found().unwrap_or([const { None }; N])
    }

    /// The addresses of the symbols, local ones too, whose names are `wanted`.
    pub fn symbols_named(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<(String, Range<u64>)> {
        let names = self.symbol_table().and_then(|(_, names)| self.section_data(names).ok());
        let names = names.unwrap_or_default();
        self.select_symbols(|symbol| {
            let name =
                CStr::from_bytes_until_nul(names.get(symbol.st_name(LE) as usize..)?).ok()?;
            let start = symbol.st_value(LE);
            let range = start..start.saturating_add(symbol.st_size(LE));
            wanted(name.to_bytes()).then(|| (name.to_string_lossy().into_owned(), range))
        })
    }

    /// In order of address.
    pub fn functions(&self) -> Vec<Function> {
        let mut functions = self.select_symbols(|symbol| {
            matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC).then(|| Function {
                address: symbol.st_value(LE),
                size: symbol.st_size(LE).try_into().unwrap_or(0),
                name: symbol.st_name(LE),
            })
        });
        functions.sort_unstable_by_key(|function| (function.address, !function.size));
        functions.dedup_by_key(|function| function.address);
        functions
    }

    pub fn function_name(&self, function: &Function) -> Option<String> {
        self.string(self.symbol_table()?.1, function.name)
    }

    /// The symbol that the dynamic linker stores in the GOT slot at `slot`.
    pub fn import_at(&self, slot: u64) -> Option<String> {
        [".rela.plt", ".rela.dyn"].into_iter().find_map(|name| {
            let section = self.section(name)?;
            let data = self.section_data(section).ok()?;
            let relocations = object::slice_from_all_bytes::<elf::Rela64<LE>>(&data).ok()?;
            let index =
                relocations.iter().find(|rela| rela.r_offset.get(LE) == slot)?.r_sym(LE, false);
            let table = self.sections.get(section.link as usize)?;
            let size = size_of::<Symbol>() as u64;
            let bytes = self
                .read_at_offset(table.offset.checked_add(u64::from(index) * size)?, size)
                .ok()?;
            let name = object::from_bytes::<Symbol>(&bytes).ok()?.0.st_name(LE);
            self.string(self.sections.get(table.link as usize)?, name)
                .filter(|name| !name.is_empty())
        })
    }

    pub fn has_local_symbols(&self) -> bool {
        self.symbol_table().is_some_and(|(table, _)| table.kind == elf::SHT_SYMTAB)
    }

    /// The fuller of the two tables, and its names.
    fn symbol_table(&self) -> Option<(&Section, &Section)> {
        let of_kind =
            |kind| self.sections.iter().find(|section| section.kind == kind && section.size > 0);
        // Stripping can leave a remnant of the full table.
        let tables = [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter().filter_map(of_kind);
        let table =
            tables.filter(|table| table.size <= LARGEST_READ).max_by_key(|table| table.size)?;
        Some((table, self.sections.get(table.link as usize)?))
    }

    fn select_symbols<T>(&self, mut select: impl FnMut(&Symbol) -> Option<T>) -> Vec<T> {
        const CHUNK: u64 = 4096 * size_of::<Symbol>() as u64;
        let mut selected = Vec::new();
        let Some((table, _)) = self.symbol_table() else { return selected };
        for start in (0..table.size).step_by(CHUNK as usize) {
            let length = CHUNK.min(table.size - start);
            let Ok(bytes) = self.read_at_offset(table.offset.saturating_add(start), length) else {
                break;
            };
            let symbols = object::slice_from_all_bytes::<Symbol>(&bytes).unwrap_or_default();
            selected.extend(
                symbols.iter().filter(|symbol| !symbol.is_undefined(LE)).filter_map(&mut select),
            );
        }
        selected
    }

    fn string(&self, table: &Section, offset: u32) -> Option<String> {
        let length = table.size.checked_sub(offset.into())?.min(1024);
        let bytes = self.read_at_offset(table.offset.checked_add(offset.into())?, length).ok()?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
    }
}

/// `object` divides and shifts by the counts in a GNU hash table's header, unchecked.
fn is_sound(header: &[U32<LE>; 4]) -> bool {
    let [buckets, _, filter_words, filter_shift] = header.map(|word| word.get(LE));
    buckets != 0 && filter_words != 0 && filter_shift < 32
}
