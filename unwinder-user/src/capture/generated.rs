//! A process's generated code, other than that of CPython's JIT: its names and its rules.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unwinder_common::arch;
use unwinder_common::rule::{Method, Rule};
use unwinder_common::trampoline::{self, Template};

use crate::cfi::{self, Page, Row, Start};
use crate::process::{self, Access, Pid, ProcessMemory, Region, RegionMap};
use crate::symbols::{GeneratedCode, JitDump, PerfMap};

const MOST_NAMES: usize = 262_144;
const MOST_PAGES: usize = 1024;
/// The files are looked at again no sooner than this, in nanoseconds.
const REREAD_AFTER: u64 = 20_000_000;
/// How far around an address unnamed code is decoded.
const REACH: u64 = 64 << 10;

#[derive(Default)]
pub struct Generated {
    /// The trampoline as the jitdump describes it. One record stands for every slot.
    pub template: Option<Rc<Template>>,
    named: Rc<RegionMap<Rc<GeneratedCode>>>,
    perf_map: Option<PerfMap>,
    jitdump: Option<JitDump>,
    read_at: u64,
    pages: FxHashMap<(u32, u64), Page>,
}

impl Generated {
    /// A child runs its parent's code, but writes files of its own.
    pub fn fork(&self) -> Self {
        Self { template: self.template.clone(), named: self.named.clone(), ..Self::default() }
    }

    /// A process announces its jitdump by mapping it. Says whether `region` is that.
    pub fn open_jitdump(&mut self, pid: Pid, region: &Region, access: Option<&Access>) -> bool {
        let name = region.file.path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let Some(number) = name.strip_prefix("jit-").and_then(|name| name.strip_suffix(".dump"))
        else {
            return false;
        };
        let is_inherited = self.jitdump.is_some()
            && access.is_some_and(|access| number != access.own_pid.to_string());
        let file = process::open_mapped(pid, region)
            .ok()
            .filter(|file| access.is_some_and(|access| access.owns(file)));
        if let Some(file) = file.filter(|_| !is_inherited) {
            self.jitdump = Some(JitDump::new(file));
        }
        true
    }

    pub fn awaits_template(&self) -> bool {
        self.jitdump.is_some() && self.template.is_none()
    }

    pub fn named(&self, address: u64) -> Option<&Rc<GeneratedCode>> {
        self.named.get(address).map(|(_, code)| code)
    }

    /// Reads what the process has added to its files.
    pub fn read_more(&mut self, pid: Pid, memory: &ProcessMemory, now: u64) {
        if now < self.read_at + REREAD_AFTER {
            return;
        }
        self.read_at = now;
        if self.perf_map.is_none() {
            self.perf_map = open_perf_map(pid);
        }
        let mapped = self.perf_map.as_mut().map(PerfMap::read_more);
        let dumped = self.jitdump.as_mut().map(JitDump::read_more);
        for code in mapped.into_iter().chain(dumped).flatten() {
            if code.is_python_trampoline() {
                self.template =
                    self.template.take().or_else(|| template(&code, memory).map(Rc::new));
                continue;
            }
            if self.named.len() >= MOST_NAMES {
                self.named = Rc::default();
            }
            Rc::make_mut(&mut self.named).insert(code.range.clone(), Rc::new(code));
        }
    }

    /// The page around `address`, with a rule for it. `mapping` is known to the kernel as `source`.
    pub fn page(
        &mut self,
        source: u32,
        mapping: Range<u64>,
        address: u64,
        memory: &ProcessMemory,
    ) -> &Page {
        if self.pages.len() >= MOST_PAGES {
            self.pages.clear();
        }
        let new = Page::around(address);
        let page = self.pages.entry((source, new.range().start)).or_insert(new);
        if page.row(address).is_some() {
            return page;
        }
        let named = self.named.get(address).map(|(_, code)| code);
        if let Some(GeneratedCode { range, eh_frame: Some(table), .. }) = named.map(Rc::as_ref) {
            page.fill(&cfi::rows_of_generated_code(table, range.start, range.end - range.start));
        }
        let near = address.saturating_sub(REACH).max(mapping.start)
            ..address.saturating_add(REACH).min(mapping.end);
        let (range, start) = match named {
            Some(code) if near.start <= code.range.start && code.range.end <= near.end => {
                (code.range.clone(), Start::Function)
            }
            _ => (near, Start::Unknown),
        };
        let code =
            memory.bytes(range.start, (range.end - range.start) as usize).unwrap_or_default();
        let mut rows = cfi::derive(&code, range.start, start, 0);
        for row in rows.iter_mut().filter(|row| row.rule.follows_frame_pointer()) {
            row.rule.method = Method::FramePointer;
        }
        rows.push(Row {
            range: named.map_or(range, |code| code.range.clone()),
            rule: arch::BLIND_STEP,
            function: None,
        });
        page.fill(&rows);
        page
    }
}

fn open_perf_map(pid: Pid) -> Option<PerfMap> {
    let access = Access::of(pid).ok()?;
    let file = access.open(Path::new(&format!("/tmp/perf-{}.map", access.own_pid))).ok()?;
    // An earlier process with this pid may have left its map behind.
    let is_own =
        access.owns(&file) && file.metadata().ok()?.mtime() + 1 >= process::tree::start_time(pid)?;
    is_own.then(|| PerfMap::new(file))
}

/// The code comes from the process, as some versions write a placeholder to the jitdump.
fn template(code: &GeneratedCode, memory: &ProcessMemory) -> Option<Template> {
    let size = usize::try_from(code.range.end - code.range.start)
        .ok()
        .filter(|size| *size <= trampoline::LONGEST)?;
    let rows = cfi::rows_of_generated_code(code.eh_frame.as_ref()?, code.range.start, size as u64);
    let bytes = memory.bytes(code.range.start, size).ok()?;
    // On aarch64, releases of CPython write wrong tables, so the instructions overrule them.
    let derived = cfg!(target_arch = "aarch64")
        .then(|| cfi::derive(&bytes, code.range.start, Start::Function, 0));
    let pieces = bytes.chunks(1).zip(code.range.clone()).map(|(byte, address)| {
        let rule_in = |rows: &[Row]| {
            let rule = rows.iter().find(|row| row.range.contains(&address))?.rule;
            Some(Rule { method: Method::TrampolineJitdump, needs_proof: false, ..rule })
        };
        let rule = rule_in(derived.as_deref().unwrap_or(&rows))?;
        let is_told = rule_in(&rows) == Some(rule);
        Some((
            byte,
            if is_told { rule } else { Rule { method: Method::TrampolineTemplate, ..rule } },
        ))
    });
    Some(Template::new(pieces.collect::<Option<Vec<_>>>()?))
}
