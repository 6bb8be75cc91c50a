//! Reads folded text: ours, py-spy's, and stackcollapse-perf's.

use std::io::Read;

use rustc_hash::FxHashMap;

use crate::formats::error::{Fault, ReadError};
use crate::formats::intake::Intake;
use crate::formats::limits;
use crate::formats::lines::{Lines, quote};
use crate::formats::perf_names::{self, split_place};
use crate::profile::{Frame, FrameKind, Header, Profile, Thread};

const PYTHON_ENDINGS: [&str; 7] = ["py", "pyc", "pyw", "pyx", "pxd", "pxi", "ipynb"];
const NATIVE_ENDINGS: [&str; 14] =
    ["c", "h", "cc", "cpp", "cxx", "hpp", "hh", "tcc", "inc", "src", "rs", "S", "f", "f90"];

pub fn read(lines: &mut Lines<impl Read>) -> Result<Profile, ReadError> {
    let mut intake = Intake::default();
    let thread = intake.thread(Thread::default())?;
    let mut known = FxHashMap::<String, perf_names::Read>::default();
    let mut first = true;
    lines.for_each(|line| {
        let (stack, count) = split_count(line).ok_or_else(|| no_count(line, first))?;
        first = false;
        let mut frames = Vec::new();
        for label in stack.split(';').map(str::trim).filter(|label| !label.is_empty()) {
            limits::DEPTH.check(frames.len() + 1)?;
            if !known.contains_key(label) {
                known.insert(label.to_owned(), frame(label, &mut intake)?);
                limits::TABLE.check(known.len())?;
            }
            frames.push(known[label]);
        }
        intake.add(&perf_names::arrange(frames.into_iter()), thread, 0, count)
    })?;
    Ok(intake.finish(Header::default()))
}

fn split_count(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once([' ', '\t', '\u{a0}'])?;
    let (whole, fraction) = count.split_once('.').unwrap_or((count, ""));
    // `1.000` may be a thousand.
    let is_whole = fraction.len() != 3 && fraction.bytes().all(|digit| digit == b'0');
    let is_number = !whole.is_empty() && whole.bytes().all(|digit| digit.is_ascii_digit());
    (is_whole && is_number).then(|| (stack, whole.parse().unwrap_or(u64::MAX)))
}

fn no_count(line: &str, first: bool) -> Fault {
    let start = line.trim_start();
    let kind = match () {
        _ if start.starts_with('{') => "JSON",
        _ if start.starts_with("<?") || start.starts_with("<!") => "HTML or SVG",
        _ => "not a profile",
    };
    let why = format!("{} does not end in a space and a whole number of samples", quote(line));
    match first {
        true => Fault::Foreign(format!("{why}, so this is {kind}")),
        false => Fault::Damaged(why),
    }
}

fn frame(label: &str, intake: &mut Intake) -> Result<perf_names::Read, Fault> {
    let generated = label.strip_suffix("_[j]");
    if let Some(trampoline) = perf_names::Read::trampoline(generated.unwrap_or(label), intake) {
        return trampoline;
    }
    let frame = if let Some(name) = generated {
        Frame::new(FrameKind::Generated, intake.text(name))
    } else if let Some(name) = label.strip_suffix("_[k]") {
        Frame::new(FrameKind::Kernel, intake.text(crate::profile::function_name(name)))
    } else if let Some(label) = label.strip_suffix("_[i]") {
        Frame { inlined: true, ..code_frame(label, intake) }
    } else if let Some(kind) = kind_of_label(label) {
        Frame::new(kind, intake.text(label))
    } else {
        code_frame(label, intake)
    };
    perf_names::Read::plain(frame, intake)
}

fn kind_of_label(label: &str) -> Option<FrameKind> {
    let is_py_spy_root =
        label.starts_with("thread (") || (label.starts_with("process ") && label.contains(":\""));
    Some(match label {
        "[jit]" => FrameKind::Jit,
        "[trampoline]" => FrameKind::Trampoline,
        "[anon]" => FrameKind::Generated,
        "[greenlet]" | "[interpreter]" => FrameKind::Label,
        _ if label.starts_with("[incomplete:") => FrameKind::Incomplete,
        _ if label.starts_with('[') && label.ends_with(']') && label.contains(' ') => {
            FrameKind::Label
        }
        _ if is_py_spy_root => FrameKind::Label,
        _ => return None,
    })
}

fn code_frame(label: &str, intake: &mut Intake) -> Frame {
    let Some((name, place)) = split_place(label).filter(|(_, place)| !place.is_empty()) else {
        return bare_frame(label, intake);
    };
    let numbered = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (file, line) = numbered.unwrap_or((place, 0));
    let ending = file.rsplit_once('.').map_or("", |(_, ending)| ending);
    let library = file.split_once(' ').filter(|(module, source)| {
        let native = NATIVE_ENDINGS.contains(&ending) || module.contains(".so");
        native && !module.contains('/') && !source.contains('/')
    });
    let is_python = PYTHON_ENDINGS.contains(&ending)
        || file.starts_with('<')
        || numbered.is_some()
        || (file.contains('/') && !file.contains(".so"));
    let (kind, module, file) = match library {
        Some((module, source)) => (FrameKind::Native, Some(module), Some(source)),
        None if NATIVE_ENDINGS.contains(&ending) => (FrameKind::Native, None, Some(file)),
        None if is_python => (FrameKind::Python, None, Some(file)),
        None => (FrameKind::Native, Some(file), None),
    };
    Frame {
        module: module.map(|module| intake.module(module, None)),
        file: file.map(|file| intake.text(file)),
        line,
        ..Frame::new(kind, intake.text(name))
    }
}

/// stackcollapse-perf drops a named function's module, and gives `[libz.so.1]` for one with no name.
/// All the former share a nameless module, which is the interpreter if it holds the eval loop.
fn bare_frame(label: &str, intake: &mut Intake) -> Frame {
    let module = label.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let (name, module) = match module.filter(|module| module.contains('.')) {
        Some(module) => ("[unknown]", module),
        None => (crate::profile::function_name(label), ""),
    };
    let module = Some(intake.module(module, None));
    Frame { module, ..Frame::new(FrameKind::Native, intake.text(name)) }
}
