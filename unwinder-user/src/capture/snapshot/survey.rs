//! What a process's code offers a profiler. The process is only read.

use std::path::Path;
use std::rc::Rc;

use unwinder_common::rule::{Place, Rule};
use unwinder_common::{PAGE_SIZE, arch};

use crate::capture::Error;
use crate::capture::binary::Binary;
use crate::capture::space::Code;
use crate::capture::target::Target;
use crate::cpython::Version;
use crate::process::{self, Pid, Region};
use crate::profile::Text;
use crate::symbols::find_debug_file;

/// How many places in the interpreter's code are asked whether they keep a frame pointer.
const PROBES: u64 = 200;
const MOST_GENERATED_PAGES: usize = 65_536;
/// Only a build with the JIT has this message, whatever was stripped or inlined.
const JIT_MESSAGE: &[u8] = b"JIT %s (%d)\0";

pub struct Survey {
    pub pid: Pid,
    pub command: Vec<String>,
    pub python: Option<Surveyed>,
    /// Each mapped file, the interpreter's too.
    pub libraries: Vec<Library>,
    /// The mapped files that cannot be opened or understood.
    pub unreadable: Vec<String>,
}

/// An interpreter.
pub struct Surveyed {
    pub path: Text,
    pub version: Option<Version>,
    /// Whether its Python frames can be read.
    pub is_supported: bool,
    pub is_bolted: bool,
    pub has_frame_pointers: bool,
    pub has_jit: bool,
    /// `PYTHON_JIT`, as the process was started.
    pub jit_setting: Option<bool>,
    pub has_trampolines: bool,
    pub has_jitdump: bool,
}

pub struct Library {
    pub path: Text,
    pub names: Names,
    pub has_unwind_tables: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    Own,
    DebugFile,
    ExportedOnly,
}

impl Survey {
    pub fn take(pid: Pid) -> Result<Self, Error> {
        let (target, regions) = super::open(pid)?;
        let (mut binaries, mut unreadable) = (Vec::<Rc<Binary>>::new(), Vec::new());
        for region in regions.iter().filter(|region| region.file.inode != 0) {
            match target.space.get(region.range.start).map(|(_, mapping)| &mapping.code) {
                Some(Code::File { binary, .. }) => binaries.push(binary.clone()),
                Some(Code::Unreadable) => unreadable.push(region.file.path.display().to_string()),
                _ => {}
            }
        }
        binaries.dedup_by_key(|binary| binary.source);
        unreadable.dedup();
        let unsupported = || binaries.iter().find(|binary| binary.python.build.is_some());
        let python = target.interpreter.as_ref().map(|python| &python.binary).or_else(unsupported);
        Ok(Self {
            pid: target.pid,
            command: process::command_line(target.pid),
            python: python.map(|binary| interpreter(binary, &target, &regions)),
            libraries: binaries.iter().map(|binary| library(binary, &target)).collect(),
            unreadable,
        })
    }
}

fn library(binary: &Binary, target: &Target) -> Library {
    let (elf, path) = (&binary.elf, binary.module.path.clone());
    let size = |name| elf.section(name).map_or(0, |section| section.size);
    // Some tools leave a stripped file a remnant of its table.
    let names = if size(".symtab") > size(".dynsym") {
        Names::Own
    } else if find_debug_file(elf, Path::new(&*path), &[], target.access.as_deref()).is_some() {
        Names::DebugFile
    } else {
        Names::ExportedOnly
    };
    let has_unwind_tables = elf.eh_frame_header.is_some()
        || [".eh_frame", ".debug_frame"].iter().any(|name| elf.section(name).is_some());
    Library { path, names, has_unwind_tables }
}

fn interpreter(binary: &Binary, target: &Target, regions: &[Region]) -> Surveyed {
    let (elf, build) = (&binary.elf, binary.python.build.as_ref());
    let constants = elf.section(".rodata").and_then(|section| elf.section_data(section).ok());
    let environment = std::fs::read(format!("/proc/{}/environ", target.pid)).unwrap_or_default();
    let jit_setting = (environment.split(|byte| *byte == 0))
        .find_map(|variable| variable.strip_prefix(b"PYTHON_JIT=")?.first())
        .map(|first| *first != b'0');
    let is_jitdump = |region: &Region| {
        let name = region.file.path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("jit-") && name.ends_with(".dump")
    };
    Surveyed {
        path: binary.module.path.clone(),
        version: build.and_then(|build| build.version),
        is_supported: target.interpreter.is_some(),
        is_bolted: elf.is_bolted(),
        has_frame_pointers: has_frame_pointers(binary),
        has_jit: constants
            .unwrap_or_default()
            .windows(JIT_MESSAGE.len())
            .any(|it| it == JIT_MESSAGE),
        jit_setting,
        has_trampolines: has_trampolines(target, regions),
        has_jitdump: regions.iter().any(is_jitdump),
    }
}

/// Even a build without them has some functions that keep one, so it goes by the majority.
fn has_frame_pointers(binary: &Binary) -> bool {
    let Some(text) = binary.elf.section(".text") else { return false };
    let mut rules = binary.rules.borrow_mut();
    let places = (0..PROBES).map(|probe| text.address.wrapping_add(text.size / PROBES * probe));
    let rule = |at| Some(rules.page(&binary.elf, at).row(at)?.rule);
    let found: Vec<_> = places.filter_map(rule).collect();
    // On aarch64, a rule goes by the stack pointer even where there is a frame record.
    let keeps_one = |rule: &&Rule| match (rule.frame_pointer.place(), rule.return_address.place()) {
        (Place::AtCfa(record), Place::AtCfa(link)) if cfg!(target_arch = "aarch64") => {
            link.wrapping_sub(record) == 8
        }
        _ => rule.follows_frame_pointer(),
    };
    2 * found.iter().filter(keeps_one).count() > found.len()
}

/// An arena starts with a trampoline, but its mapping may have merged with others.
fn has_trampolines(target: &Target, regions: &[Region]) -> bool {
    let templates = arch::trampoline_templates();
    let anonymous = regions.iter().filter(|region| target.space.is_generated(region.range.start));
    let pages = anonymous.flat_map(|region| region.range.clone().step_by(PAGE_SIZE as usize));
    pages.take(MOST_GENERATED_PAGES).any(|page| {
        templates.iter().any(|template| template.rule_at(&target.memory, page).is_some())
    })
}
