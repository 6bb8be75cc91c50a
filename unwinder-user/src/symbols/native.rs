//! Names, inlined functions and lines for the code in a file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use crate::elf::ElfFile;
use crate::process::sealed_file;
use crate::profile::{Frame, FrameKind, function_name};

const SYMBOL_SECTIONS: [&str; 5] = [".symtab", ".strtab", ".dynsym", ".dynstr", ".shstrtab"];
const LARGEST_COPY: u64 = 2 << 30;

pub struct FileSymbols {
    symbolizer: Symbolizer,
    source: Source<'static>,
    _copy: File,
}

impl FileSymbols {
    /// blazesym maps its file, so it gets a copy that cannot shrink, with only the sections needed.
    pub fn load(elf: &ElfFile, with_lines: bool) -> io::Result<Self> {
        let with_lines = with_lines && elf.section(".debug_info").is_some();
        let is_needed = |name: &str| {
            SYMBOL_SECTIONS.contains(&name) || (with_lines && name.starts_with(".debug_"))
        };
        let sections = elf.sections.iter().filter(|section| is_needed(&section.name));
        let sections =
            sections.map(|section| section.offset..section.offset.saturating_add(section.size));
        let ranges: Vec<_> = elf.header_ranges.iter().cloned().chain(sections).collect();
        let bytes =
            ranges.iter().fold(0_u64, |sum, range| sum.saturating_add(range.end - range.start));
        if bytes > LARGEST_COPY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let copy = sealed_file(|copy| {
            const CHUNK: u64 = 1 << 16;
            copy.set_len(elf.size)?;
            for range in &ranges {
                for start in range.clone().step_by(CHUNK as usize) {
                    copy.write_all_at(
                        &elf.read_at_offset(start, CHUNK.min(range.end - start))?,
                        start,
                    )?;
                }
            }
            Ok(())
        })?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", copy.as_raw_fd()));
        let mut symbolizer =
            Symbolizer::builder().enable_auto_reload(false).enable_code_info(with_lines);
        symbolizer = symbolizer.enable_inlined_fns(with_lines).set_debug_dirs(Some([""; 0]));
        let mut symbolizer = symbolizer.build();
        if with_lines {
            let resolver =
                ElfResolver::open_with_debug_dirs(&path, [""; 0]).map_err(io::Error::other)?;
            symbolizer.register_elf_resolver(&path, Rc::new(resolver)).map_err(io::Error::other)?;
        }
        let source = Elf { debug_syms: with_lines, ..Elf::new(path) }.into();
        Ok(Self { symbolizer, source, _copy: copy })
    }

    /// The function at `address` and then those inlined there; nothing if it has no symbol.
    /// `function` is where the unwind rules say that the function starts.
    pub fn frames(&self, address: u64, function: u64) -> Vec<Frame> {
        let found = self.symbolizer.symbolize_single(&self.source, Input::VirtOffset(address));
        let symbol = found.ok().and_then(|found| found.into_sym());
        // A symbol without a size would lend its name to all the unnamed code after it.
        let covers =
            |symbol: &Sym| symbol.size.is_some_and(|size| size > 0) || symbol.addr >= function;
        let Some(symbol) = symbol.filter(covers) else { return Vec::new() };
        let frame = |name: &str, place: Option<&CodeInfo>, inlined| Frame {
            file: place.map(|place| place.to_path().to_string_lossy().into()),
            line: place.and_then(|place| place.line).unwrap_or(0),
            inlined,
            ..Frame::new(FrameKind::Native, function_name(name))
        };
        let inlined =
            symbol.inlined.iter().map(|call| frame(&call.name, call.code_info.as_ref(), true));
        [frame(&symbol.name, symbol.code_info.as_deref(), false)]
            .into_iter()
            .chain(inlined)
            .collect()
    }
}
