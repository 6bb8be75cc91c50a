//! Gives native addresses their frames. It reads symbol tables, so it runs in batches, away from
//! the handling of each sample.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::binary::Binary;
use crate::cfi;
use crate::elf::ElfFile;
use crate::profile::{Frame, FrameKind, Text};
use crate::symbols::cython::{self, Origins};
use crate::symbols::{FileSymbols, find_debug_file};

const MOST_NAMES: usize = 65_536;
const LARGEST_GENERATED_C: u64 = 64 << 20;
const MOST_KEPT_TABLES: usize = 8;
const MOST_KEPT_BYTES: u64 = 8 << 20;
const PLT_ENTRY: u64 = 16;

/// An address in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The one to name: that of the function, unless lines are wanted.
    pub address: u64,
    pub function: u64,
}

pub struct Naming {
    pub debug_folders: Vec<PathBuf>,
    pub with_lines: bool,
}

/// The symbols of the files that were needed in more than one batch, by source, newest last.
#[derive(Default)]
pub struct KeptSymbols(VecDeque<(u32, FileSymbols)>);

impl KeptSymbols {
    fn take(&mut self, source: u32) -> Option<FileSymbols> {
        let at = self.0.iter().position(|(own, _)| *own == source)?;
        self.0.remove(at).map(|(_, symbols)| symbols)
    }

    fn keep(&mut self, source: u32, symbols: FileSymbols) {
        self.0.extend((symbols.bytes <= MOST_KEPT_BYTES).then_some((source, symbols)));
        while self.0.len() > MOST_KEPT_TABLES
            || self.0.iter().map(|(_, symbols)| symbols.bytes).sum::<u64>() > MOST_KEPT_BYTES
        {
            self.0.pop_front();
        }
    }
}

impl Naming {
    pub fn place(&self, binary: &Binary, address: u64) -> Place {
        if let Some(entry) = plt_entry(&binary.elf, address) {
            return Place { address: entry, function: entry };
        }
        let mut rules = binary.rules.borrow_mut();
        let function = rules
            .page(&binary.elf, address)
            .row(address)
            .and_then(|row| row.function)
            .unwrap_or(address);
        Place { address: if self.with_lines { address } else { function }, function }
    }

    /// The frames at each place, outermost first.
    pub fn frames(
        &self,
        binary: &Binary,
        places: impl Iterator<Item = Place>,
        kept: &mut KeptSymbols,
    ) -> Vec<Rc<[Frame]>> {
        let mut names = binary.names.borrow_mut();
        let is_recurring = !names.is_empty();
        if names.len() > MOST_NAMES {
            names.clear();
        }
        let (mut symbols, mut origins) = (None, HashMap::new());
        let mut name = |place: Place| {
            let symbols = symbols.get_or_insert_with(|| {
                let load = || FileSymbols::load(self.best_file(binary), self.with_lines).ok();
                kept.take(binary.source).or_else(load)
            });
            let import = import_name(&binary.elf, place.address)
                .map(|name| vec![Frame::new(FrameKind::Native, name)]);
            let named =
                import.or_else(|| Some(symbols.as_ref()?.frames(place.address, place.function)));
            let unnamed = || vec![Frame::new(FrameKind::Native, format!("{:#x}", place.function))];
            let mut frames = named.filter(|frames| !frames.is_empty()).unwrap_or_else(unnamed);
            translate_cython(&mut frames, binary, &mut origins);
            let placed = |frame| Frame {
                module: Some(binary.module.clone()),
                address: place.address,
                ..frame
            };
            frames.into_iter().map(placed).collect()
        };
        let frames = places
            .map(|place| names.entry(place.address).or_insert_with(|| name(place)).clone())
            .collect();
        // What blazesym builds from debug information is many times the size of the copy.
        if let Some(symbols) = symbols.flatten().filter(|_| is_recurring && !self.with_lines) {
            kept.keep(binary.source, symbols);
        }
        frames
    }

    fn best_file<'a>(&self, binary: &'a Binary) -> &'a ElfFile {
        let debug_file = binary.debug_file.get_or_init(|| {
            let (elf, access) = (&binary.elf, &binary.access);
            let lacks = if self.with_lines {
                elf.section(".debug_info").is_none()
            } else {
                !elf.has_local_symbols()
            };
            lacks.then(|| {
                find_debug_file(
                    elf,
                    Path::new(&*binary.module.path),
                    &self.debug_folders,
                    access.as_deref(),
                )
            })?
        });
        debug_file.as_ref().unwrap_or(&binary.elf)
    }
}

/// `origins` keeps what has been read of each generated C file.
fn translate_cython(
    frames: &mut Vec<Frame>,
    binary: &Binary,
    origins: &mut HashMap<Text, Origins>,
) {
    let path = Path::new(&*binary.module.path);
    let module = path.file_prefix().and_then(|name| name.to_str()).unwrap_or_default();
    let read = |file: &Text| {
        let beside = path.with_file_name(Path::new(&**file).file_name()?);
        let texts = binary
            .access
            .as_ref()?
            .read_sources(&[Path::new(&**file), &beside], LARGEST_GENERATED_C);
        texts.into_iter().flatten().next()
    };
    // A function's wrapper and its body have one name.
    frames.dedup_by(|body, wrapper| {
        let is_pair = wrapper.name.starts_with("__pyx_pw_") && body.name.starts_with("__pyx_pf_");
        if is_pair {
            *wrapper = Frame { inlined: wrapper.inlined, ..body.clone() };
        }
        is_pair
    });
    for frame in frames {
        let Some(name) = cython::python_name(&frame.name, module) else { continue };
        frame.name = name.into();
        let Some(file) = frame.file.clone() else { continue };
        let origins = origins
            .entry(file)
            .or_insert_with_key(|file| Origins::of(&read(file).unwrap_or_default()));
        if let Some((file, line)) = origins.at(frame.line) {
            (frame.file, frame.line) = (Some(file), line);
        }
    }
}

/// One entry of the unwind tables covers a whole PLT, and no symbol names its stubs.
fn plt_entry(elf: &ElfFile, address: u64) -> Option<u64> {
    let holds =
        |section: &&crate::elf::Section| address.wrapping_sub(section.address) < section.size;
    let section =
        elf.sections.iter().filter(holds).find(|section| section.name.starts_with(".plt"))?;
    Some(cfi::stub_start(elf, section, address))
}

fn import_name(elf: &ElfFile, address: u64) -> Option<String> {
    let slot = cfi::stub_slot(&elf.read(plt_entry(elf, address)?, PLT_ENTRY).ok()?, address)?;
    Some(format!("{}@plt", elf.import_at(slot)?))
}
