//! One target for each parser of what others write. None may panic, hang or take much memory.

mod engine;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::sync::OnceLock;

use clap::ValueEnum;
use unwinder_common::python::code::UNREADABLE;
use unwinder_common::python::{Layout, Runtime};
use unwinder_common::{Fault, Memory, Repeat};
use unwinder_testkit::{checkout, native, pythons, skip};

use self::engine::explore;
use crate::cfi::{self, FileRules};
use crate::cpython::{self, Code, Contents, Lines, Version};
use crate::elf::ElfFile;
use crate::formats::{self, Format, Input};
use crate::process::sealed_file;
use crate::profile::{Profile, View, ViewOptions};
use crate::symbols::{FileSymbols, GeneratedCode, JitDump, PerfMap};

fn sample_file(name: &str) -> Vec<u8> {
    fs::read(checkout("tests/reports/data").join(name)).unwrap()
}

fn as_file(bytes: &[u8]) -> File {
    sealed_file(|file| file.write_all(bytes)).unwrap()
}

fn read_profile(bytes: &[u8]) -> Option<Profile> {
    match formats::read(bytes).ok()? {
        Input::Pprof(profile) | Input::Folded(profile) | Input::PerfScript(profile) => {
            Some(profile)
        }
        Input::PerfData(_) => None,
    }
}

/// What is read can be written, and its folded text reads back with every sample.
fn convert(bytes: &[u8]) -> bool {
    let Some(profile) = read_profile(bytes) else { return false };
    let (all, choices) = (ViewOptions::of(View::All), Format::value_variants());
    let format = choices[bytes.len() % choices.len()];
    let outcome = formats::write(&profile, format, &ViewOptions::default(), &mut io::sink());
    assert!(outcome.is_ok() || format == Format::Firefox, "{format:?}: {outcome:?}");
    let mut folded = Vec::new();
    formats::write(&profile, Format::Folded, &all, &mut folded).unwrap();
    let back = read_profile(&folded).map_or(0, |back| back.sample_count());
    assert_eq!(back, profile.sample_count(), "{:?}", String::from_utf8_lossy(&folded));
    true
}

#[test]
fn folded_text() {
    explore(&[sample_file("all.folded")], convert);
}

#[test]
fn perf_text() {
    explore(&[sample_file("perf-script.txt")], convert);
}

#[test]
fn pprof() {
    let profile = read_profile(&sample_file("perf-script.txt")).unwrap();
    let mut whole = Vec::new();
    formats::write(&profile, Format::Pprof, &ViewOptions::default(), &mut whole).unwrap();
    let unpack = |packed: Vec<u8>| {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
        bytes
    };
    explore(&[formats::pprof::encode(&profile), whole].map(unpack), convert);
}

fn use_generated(found: Vec<GeneratedCode>) -> bool {
    for GeneratedCode { range, eh_frame, .. } in &found {
        assert!(!range.is_empty());
        let table = eh_frame.as_deref().unwrap_or_default();
        cfi::rows_of_generated_code(table, range.start, range.end - range.start);
    }
    !found.is_empty()
}

#[test]
fn perf_map() {
    let seed = b"7f0012340000 b py::main:/app/a b.py\n0x2000 0x10 kernel\r\n";
    explore(&[seed.into()], |bytes| use_generated(PerfMap::new(as_file(bytes)).read_more()));
}

#[test]
fn jitdump() {
    let seed = fs::read(checkout("tests/recorded/3.14.jitdump")).unwrap();
    explore(&[seed], |bytes| use_generated(JitDump::new(as_file(bytes)).read_more()));
}

#[test]
fn line_tables() {
    let seed = b"\x80\x00\xd8\x04\x09\xf0\x03\x01\x0c\x12\xe8\x44\x01\x06\xff\x02\x80";
    explore(&[seed.into()], |table| {
        let first_line = table.first_chunk().map_or(1, |bytes| u32::from_le_bytes(*bytes));
        [9, 10, 11].into_iter().all(|minor| {
            let lines = Lines::decode(table, first_line, minor);
            let known = [0, 2, 64, 4096, u32::MAX].map(|at| lines.at(at).is_some());
            assert!(known.is_sorted_by(|earlier, later| earlier >= later), "a table has a gap");
            known[0]
        })
    });
}

/// A process whose memory is these bytes from address zero on, and a page of zeros.
struct Flat<'a>(&'a [u8]);

impl Repeat for Flat<'_> {}

impl Memory for Flat<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let rest = self.0.get(address as usize..).ok_or(Fault)?;
        if into.len() > rest.len() + 4096 {
            return Err(Fault);
        }
        into.fill(0);
        (&mut *into).write(rest).map(drop).map_err(|_| Fault)
    }
}

fn read_code(memory: &[u8], layout: &Layout, minor: u8) -> Option<Code> {
    Code::from_process(&Flat(memory), (layout, &Runtime::default(), minor), 0, UNREADABLE)
}

fn version(minor: u8, free_threaded: bool) -> Version {
    Version { minor, micro: None, free_threaded }
}

#[test]
fn strings() {
    static LAYOUT: OnceLock<Layout> = OnceLock::new();
    let layout = LAYOUT.get_or_init(|| cpython::layout_of(version(11, false), None).unwrap());
    // A code object, whose name, file name and line table are all the string `f`.
    let (string, compact_ascii) = (256, 0b11001 << layout.string_kind_bit);
    let mut seed = vec![0; 512];
    for (at, value) in [
        (layout.code_name, string),
        (layout.code_file, string),
        (layout.code_line_table, string),
        (string + layout.string_length, 1),
        (string + layout.string_state, compact_ascii),
        (string + layout.string_ascii_data, u32::from(b'f')),
    ] {
        seed[at as usize..][..4].copy_from_slice(&value.to_le_bytes());
    }
    explore(&[seed], |memory| {
        let Some(code) = read_code(memory, LAYOUT.wait(), 11) else { return false };
        let name = code.frame(2).name;
        assert!(name.chars().count() <= 4096);
        &*name == "f"
    });
}

#[test]
fn debug_offsets() {
    let table_of = |name| {
        let python = skip::required(pythons::get(name))?;
        let elf = ElfFile::new(File::open(python.executable).unwrap()).unwrap();
        Some(elf.read(Contents::of(&elf).runtime?, 1024).unwrap())
    };
    let seeds: Vec<_> = ["3.13", "3.14t", "3.15"].into_iter().filter_map(table_of).collect();
    explore(&seeds, |table| {
        let (Some(minor), Some(free_threaded)) = (table.get(10), table.get(16)) else {
            return false;
        };
        let layout = cpython::layout_of(version(*minor, *free_threaded != 0), Some(table));
        layout.inspect(|layout| drop(read_code(table, layout, *minor))).is_some()
    });
}

/// A library, as far as the agent reads it: its headers, symbols, unwind tables and code.
#[test]
fn library() {
    let Some(folder) = skip::required(native::libraries()) else { return };
    explore(&[fs::read(folder.join("libfirst.so")).unwrap()], |bytes| {
        let Ok(elf) = ElfFile::new(as_file(bytes)) else { return false };
        let _ = (Contents::of(&elf), elf.debug_link(), elf.bias(0x7000_0000, 0x1000));
        let with_lines = bytes.len().is_multiple_of(2);
        let (mut rules, symbols) = (FileRules::default(), FileSymbols::load(&elf, with_lines));
        let mut is_named = false;
        for address in elf.functions().iter().take(16).map(|function| function.address) {
            // The agent looks only at addresses that are mapped.
            let address = address % (1 << 47);
            if rules.page(&elf, address).row(address).is_none() {
                rules.derive_around(&elf, address);
            }
            elf.import_at(address);
            is_named |= symbols.as_ref().is_ok_and(|it| !it.frames(address, address).is_empty());
        }
        is_named
    });
}
