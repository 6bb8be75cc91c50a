//! Names, inlined functions and lines for the code in a file.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::rc::Rc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use object::LittleEndian;
use object::elf::{STB_LOCAL, STT_NOTYPE, STT_SECTION, Sym64};

use super::demangle::demangle;
use crate::elf::{ElfFile, Section};
use crate::process::sealed_file;
use crate::profile::{Frame, FrameKind, function_name};

const SYMBOL_SECTIONS: [&str; 5] = [".symtab", ".strtab", ".dynsym", ".dynstr", ".shstrtab"];
const LARGEST_COPY: u64 = 512 << 20;
const LARGEST_COPY_WITH_LINES: u64 = 2 << 30;

pub struct FileSymbols {
    symbolizer: Symbolizer,
    source: Source<'static>,
    _copy: File,
    has_panicked: Cell<bool>,
    /// The size of the copy.
    pub bytes: u64,
}

impl FileSymbols {
    /// blazesym maps its file, so it gets a copy that cannot shrink, with only the sections needed.
    pub fn load(elf: &ElfFile, with_lines: bool) -> io::Result<Self> {
        let with_lines = with_lines && elf.section(".debug_info").is_some();
        let is_needed = |name: &str| {
            SYMBOL_SECTIONS.contains(&name) || (with_lines && name.starts_with(".debug_"))
        };
        let sections = elf.sections.iter().filter(|section| is_needed(&section.name));
        let ranges: Vec<_> =
            elf.header_ranges.iter().cloned().chain(sections.map(extent)).collect();
        let limit = if with_lines { LARGEST_COPY_WITH_LINES } else { LARGEST_COPY };
        let bytes = checked_size(elf, &ranges, limit)?;
        let copy = sealed_file(|copy| copy_ranges(elf, &ranges, copy))?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", copy.as_raw_fd()));
        let mut symbolizer =
            Symbolizer::builder().enable_auto_reload(false).enable_code_info(with_lines);
        symbolizer = symbolizer.enable_inlined_fns(with_lines).set_debug_dirs(Some([""; 0]));
        let mut symbolizer = symbolizer.build();
        if with_lines {
            let resolver = catch_unwind(|| ElfResolver::open_with_debug_dirs(&path, [""; 0]));
            let resolver =
                resolver.or(Err(io::ErrorKind::InvalidData))?.map_err(io::Error::other)?;
            symbolizer.register_elf_resolver(&path, Rc::new(resolver)).map_err(io::Error::other)?;
        }
        let source = Elf { debug_syms: with_lines, ..Elf::new(path) }.into();
        Ok(Self { symbolizer, source, _copy: copy, has_panicked: Cell::new(false), bytes })
    }

    /// The function at `address` and then those inlined there; nothing if it has no symbol.
    /// `function` is where the unwind rules say that the function starts.
    pub fn frames(&self, address: u64, function: u64) -> Vec<Frame> {
        // A symbol without a size would lend its name to all the unnamed code after it.
        let covers =
            |symbol: &Sym| symbol.size.is_some_and(|size| size > 0) || symbol.addr >= function;
        let Some(symbol) = self.symbol(address).filter(covers) else { return Vec::new() };
        let frame = |name: &str, place: Option<&CodeInfo>, inlined| Frame {
            file: place.map(|place| place.to_path().to_string_lossy().into()),
            line: place.and_then(|place| place.line).unwrap_or(0),
            inlined,
            ..Frame::new(FrameKind::Native, function_name(&demangle(name)))
        };
        let inlined =
            symbol.inlined.iter().map(|call| frame(&call.name, call.code_info.as_ref(), true));
        [frame(&symbol.name, symbol.code_info.as_deref(), false)]
            .into_iter()
            .chain(inlined)
            .collect()
    }

    /// blazesym panics on some damaged tables, which must cost only this file its names.
    fn symbol(&self, address: u64) -> Option<Sym<'_>> {
        if self.has_panicked.get() {
            return None;
        }
        let find = || self.symbolizer.symbolize_single(&self.source, Input::VirtOffset(address));
        let found = catch_unwind(AssertUnwindSafe(find)).inspect_err(|_| {
            log::warn!("a file's symbols or debug information are damaged: it goes without names");
            self.has_panicked.set(true);
        });
        found.ok()?.ok()?.into_sym()
    }
}

fn extent(section: &Section) -> Range<u64> {
    section.offset..section.offset.saturating_add(section.size)
}

/// Counts what is compressed at its full size too, as blazesym unpacks it without a limit.
fn checked_size(elf: &ElfFile, ranges: &[Range<u64>], limit: u64) -> io::Result<u64> {
    const MOST_RANGES: usize = 256;
    let mut left = limit;
    let too_large = || io::Error::from(io::ErrorKind::FileTooLarge);
    if ranges.len() > MOST_RANGES {
        return Err(too_large());
    }
    for range in ranges {
        left = left.checked_sub(range.end - range.start).ok_or_else(too_large)?;
    }
    let is_copied = |section: &Section| ranges.iter().any(|range| range.contains(&section.offset));
    for section in elf.sections.iter().filter(|section| section.compressed && is_copied(section)) {
        match elf.unpack(section, left, &mut io::sink()) {
            Ok(size) => left = left.checked_sub(size.max(section.size)).ok_or_else(too_large)?,
            // blazesym cannot unpack it either, and makes do without it.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                left = left.checked_sub(section.size).ok_or_else(too_large)?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(limit - left)
}

fn copy_ranges(elf: &ElfFile, ranges: &[Range<u64>], copy: &File) -> io::Result<()> {
    const CHUNK: u64 = 1 << 16;
    /// More is no table but a hole, which costs the file's owner nothing.
    const MOST_BLANK_CHUNKS: u32 = 256;
    let mut blank_chunks = 0;
    let symbols = elf.section(".symtab").filter(|_| cfg!(target_arch = "aarch64")).map(extent);
    copy.set_len(elf.size)?;
    for range in ranges {
        for start in range.clone().step_by(CHUNK as usize) {
            let mut chunk = elf.read_at_offset(start, CHUNK.min(range.end - start))?;
            blank_chunks += u32::from(chunk.iter().all(|byte| *byte == 0));
            if blank_chunks > MOST_BLANK_CHUNKS {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if symbols.as_ref() == Some(range) {
                hide_local_labels(&mut chunk, start - range.start);
            }
            copy.write_all_at(&chunk, start)?;
        }
    }
    Ok(())
}

/// On aarch64, `$x` and `$d` mark each stretch of code and of data, and would pass for functions.
/// `chunk` lies at `offset` in the symbol table.
fn hide_local_labels(chunk: &mut [u8], offset: u64) {
    type Symbol = Sym64<LittleEndian>;
    let first =
        (offset_of!(Symbol, st_info) as i64 - offset as i64).rem_euclid(size_of::<Symbol>() as i64);
    for info in chunk.iter_mut().skip(first as usize).step_by(size_of::<Symbol>()) {
        if *info == STB_LOCAL << 4 | STT_NOTYPE {
            *info = STT_SECTION;
        }
    }
}
