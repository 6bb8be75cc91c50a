//! How frames and figures are spelled for people.

use std::borrow::Cow;

use crate::profile::{Frame, FrameKind, Profile, Thread, base_name, share};

/// A frame as folded text has it.
pub fn frame(frame: &Frame) -> String {
    let name = if frame.name.trim().is_empty() { "[unnamed]" } else { &frame.name };
    let source = |file: &str| match frame.line {
        0 => file.to_owned(),
        line => format!("{file}:{line}"),
    };
    let place = match (frame.kind, frame.module_name(), frame.file.as_deref()) {
        (FrameKind::Python, _, Some(file)) | (FrameKind::Native, "", Some(file)) => source(file),
        (FrameKind::Native, module, Some(file)) => format!("{module} {}", source(base_name(file))),
        (FrameKind::Native, module, None) => module.to_owned(),
        _ => String::new(),
    };
    let mark = match frame.kind {
        FrameKind::Kernel => "_[k]",
        _ if frame.inlined => "_[i]",
        _ => "",
    };
    let text =
        if place.is_empty() { format!("{name}{mark}") } else { format!("{name} ({place}){mark}") };
    printable(text.trim()).replace(';', ":")
}

/// `python 4100: worker 4107`
pub fn thread(thread: &Thread) -> String {
    let process = &thread.process;
    match (process.pid, thread.tid) {
        (0, 0) if process.name.is_empty() => "all threads".into(),
        (pid, tid) if pid == tid => format!("{} {pid}", process.name),
        (pid, tid) => format!("{} {pid}: {} {tid}", process.name, thread.name),
    }
}

/// Text from a target, without what would break a line, steer a terminal or be invalid in XML.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_to_print = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    match text.contains(unsafe_to_print) {
        true => text.replace(unsafe_to_print, "\u{fffd}").into(),
        false => text.into(),
    }
}

/// `2,991`
pub fn thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// `99.9%`, and `100.0%` only for the whole.
pub fn percent(part: u64, whole: u64) -> String {
    let most = if part < whole { 99.9 } else { 100.0 };
    format!("{:.1}%", (100.0 * share(part, whole)).min(most))
}

/// `2,991 samples, 100.0% complete, 0 lost`
pub fn summary(profile: &Profile) -> String {
    summary_of(profile.sample_count(), profile.complete_count(), profile.header.lost)
}

pub fn summary_of(samples: u64, complete: u64, lost: u64) -> String {
    let (complete, lost) = (percent(complete, samples), thousands(lost));
    let noun = if samples == 1 { "sample" } else { "samples" };
    format!("{} {noun}, {complete} complete, {lost} lost", thousands(samples))
}
