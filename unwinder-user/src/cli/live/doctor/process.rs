//! What the profile of one process will hold, and what it will lack.

use super::Finding;
use crate::capture::snapshot::{Library, Names, Survey, Surveyed};
use crate::profile::base_name;

const MOST_LISTED: usize = 6;

pub(super) fn findings(survey: &Survey) -> Vec<Finding> {
    let mut findings = match &survey.python {
        Some(python) if python.is_supported => interpreter(python),
        Some(Surveyed { path, version, .. }) => {
            let version = version.map_or("of an unknown version".into(), |it| it.to_string());
            let fact = format!("{path} is CPython {version}, whose Python frames cannot be read");
            vec![Finding::warn("python", fact, "use CPython 3.8 to 3.15, or a newer unwinder")]
        }
        None => vec![Finding::warn(
            "python",
            "no CPython is loaded, so stacks will have native and kernel frames only",
            "if this is a shell or a launcher, give the pid of its child (`pgrep -a python`)",
        )],
    };
    let lacking = |lacks: fn(&Library) -> bool| {
        listed(survey.libraries.iter().filter(|it| lacks(it)).map(|it| &*it.path))
    };
    let count = survey.libraries.len();
    findings.push(match lacking(|library| library.names == Names::ExportedOnly) {
        None => Finding::ok("symbols", format!("all {count} files have names")),
        Some(files) => Finding::warn(
            "symbols",
            format!("stripped, so functions that they do not export show as addresses: {files}"),
            "install their debug packages (-dbg, -dbgsym, -debuginfo), or pass --debug-dir",
        ),
    });
    findings.push(match lacking(|library| !library.has_unwind_tables) {
        None => Finding::ok("unwind tables", format!("all {count} files have them")),
        Some(files) => Finding::warn(
            "unwind tables",
            format!("none, so rules come from the code and stacks may be incomplete: {files}"),
            "build them with -fasynchronous-unwind-tables",
        ),
    });
    findings.extend(listed(survey.unreadable.iter().map(String::as_str)).map(|files| {
        Finding::warn(
            "files",
            format!("unreadable, so stacks end in them as [incomplete: file-unreadable]: {files}"),
            "run unwinder with sudo; if they were replaced, restart the process",
        )
    }));
    findings
}

fn listed<'a>(paths: impl Iterator<Item = &'a str>) -> Option<String> {
    let names: Vec<_> = paths.map(base_name).collect();
    match names.split_at(names.len().min(MOST_LISTED)) {
        ([], _) => None,
        (all, []) => Some(all.join(", ")),
        (first, more) => Some(format!("{} and {} more", first.join(", "), more.len())),
    }
}

fn interpreter(python: &Surveyed) -> Vec<Finding> {
    let version = python.version.expect("a supported build has a version");
    let threading = if version.free_threaded { ", free-threaded" } else { "" };
    let frame_pointers = match python.has_frame_pointers {
        true => "kept",
        false => "omitted; unwinder does not need them",
    };
    let trampoline = match (python.has_trampolines, python.has_jitdump) {
        (false, _) => "off; unwinder does not need it",
        (true, false) => "on (-X perf); unwinder does not need it",
        (true, true) => "on (-X perf_jit); unwinder does not need it",
    };
    let bolt = if python.is_bolted { "rewritten by BOLT; stacks are unaffected" } else { "no" };
    let jit = match (python.has_jit, python.jit_setting) {
        (false, _) => Finding::ok("JIT", "not in this build"),
        (true, Some(false)) => Finding::ok("JIT", "built in, and turned off by PYTHON_JIT"),
        (true, None) => Finding::ok("JIT", "built in; PYTHON_JIT is unset, so the build decides"),
        (true, Some(true)) => Finding::warn(
            "JIT",
            "asked for by PYTHON_JIT; in compiled code, time can go to a nearby line",
            "for exact lines, start the process with PYTHON_JIT=0",
        ),
    };
    let mut findings = vec![
        Finding::ok("python", format!("CPython {version}{threading}, in {}", python.path)),
        Finding::ok("frame pointers", frame_pointers),
        jit,
        Finding::ok("trampoline", trampoline),
        Finding::ok("BOLT", bolt),
    ];
    if version.minor < 11 {
        let fact = "this version keeps no qualified names, so a method shows without its class";
        findings.push(Finding::warn("Python names", fact, "use Python 3.11 or later"));
    }
    findings
}
