//! Recognises CPython in a file by its contents, never by its name.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use unwinder_common::python::Layout;

use super::layouts::{self, Offsets};
use crate::elf::ElfFile;

const EVAL: &str = "_PyEval_EvalFrameDefault";
const DEBUG_OFFSETS_COOKIE: &[u8] = b"xdebugpy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub minor: u8,
    /// A build does not tell it before 3.11.
    pub micro: Option<u8>,
    pub free_threaded: bool,
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "3.{}", self.minor)?;
        if let Some(micro) = self.micro {
            write!(out, ".{micro}")?;
        }
        out.write_str(if self.free_threaded { "t" } else { "" })
    }
}

/// An interpreter. Addresses are those in its file.
#[derive(Debug)]
pub struct Build {
    /// `None` for a build that does not say, or is older than 3.8.
    pub version: Option<Version>,
    /// `None` if its Python frames cannot be read.
    pub layout: Option<Layout>,
    pub offsets: Rc<Offsets>,
    /// The eval loop, and then those of its split parts that have symbols.
    pub eval: Vec<Range<u64>>,
    /// The shim into JIT code, where it is a function of the build.
    pub jit_entry: Option<Range<u64>>,
}

/// What a file holds of CPython. A program that embeds it can have its own copies of the objects,
/// which the library then uses too.
#[derive(Debug, Default)]
pub struct Contents {
    pub runtime: Option<u64>,
    pub code_type: Option<u64>,
    pub build: Option<Build>,
}

impl Contents {
    pub fn of(elf: &ElfFile) -> Self {
        const NAMES: [&str; 9] = [
            "_PyRuntime",
            "PyCode_Type",
            EVAL,
            "Py_Version",
            "_PyJIT_Entry",
            "PyEval_EvalFrameEx",
            "PyAIter_Check",
            "PyCMethod_New",
            "PyConfig_InitPythonConfig",
        ];
        let section = elf.section(".PyRuntime").map(|section| section.address);
        let mut found = elf.exports(NAMES);
        // A program that links CPython statically need not export it.
        if section.is_some() && found[2].is_none() {
            let locals =
                elf.symbols_named(|name| NAMES.iter().any(|wanted| wanted.as_bytes() == name));
            found = NAMES.map(|wanted| {
                locals.iter().find(|(name, _)| name == wanted).map(|(_, at)| at.clone())
            });
        }
        let [runtime, code_type, eval, version, jit_entry, any_python, since_10, since_9, since_8] =
            found;
        let runtime = runtime.map(|symbol| symbol.start).or(section);
        let is_interpreter = eval.is_some() || any_python.is_some() || section.is_some();
        let build = is_interpreter.then(|| {
            let debug_offsets =
                runtime.and_then(|runtime| elf.read(runtime, layouts::DEBUG_OFFSETS_SIZE).ok());
            let debug_offsets =
                debug_offsets.filter(|table| table.starts_with(DEBUG_OFFSETS_COOKIE));
            let hex = debug_offsets.as_ref().map(|table| table[8..12].to_vec());
            let version = match hex.or_else(|| elf.read(version?.start, 4).ok()).as_deref() {
                Some(&[_, micro, minor, 3]) => {
                    let free_threaded = debug_offsets.as_ref().is_some_and(|table| table[16] != 0);
                    Some(Version { minor, micro: Some(micro), free_threaded })
                }
                Some(_) => None,
                None => [(10, since_10), (9, since_9), (8, since_8)].into_iter().find_map(
                    |(minor, symbol)| {
                        symbol.map(|_| Version { minor, micro: None, free_threaded: false })
                    },
                ),
            };
            let layout = version.filter(|_| runtime.is_some());
            let layout = layout.and_then(|version| layouts::of(version, debug_offsets.as_deref()));
            let offsets = version.map(|version| Offsets::of(version, debug_offsets.as_deref()));
            let offsets = Rc::new(offsets.unwrap_or_default());
            Build { version, layout, offsets, eval: eval_parts(elf, eval, version), jit_entry }
        });
        Self { runtime, code_type: code_type.map(|symbol| symbol.start), build }
    }
}

/// From 3.10 on, markers place the Python frames, and the symbol table need not be read.
fn eval_parts(
    elf: &ElfFile,
    main: Option<Range<u64>>,
    version: Option<Version>,
) -> Vec<Range<u64>> {
    let mut parts = Vec::from_iter(main);
    if version.is_some_and(|version| version.minor < 10) {
        let is_part = |name: &[u8]| {
            name.strip_prefix(EVAL.as_bytes()).is_some_and(|rest| rest.starts_with(b"."))
        };
        parts.extend(elf.symbols_named(is_part).into_iter().map(|(_, range)| range));
    }
    parts
}
