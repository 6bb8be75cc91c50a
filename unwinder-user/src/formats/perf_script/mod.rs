//! Reads the text of `perf script`: a heading for each sample, then its stack, leaf first.

mod line;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::error::{Fault, ReadError};
use super::intake::Intake;
use super::lines::{Lines, quote};
use super::{limits, perf_names};
use crate::profile::{Frame, FrameKind, Header, Process, Profile, Thread, ThreadId};
use line::{Call, Heading};

const KERNEL_SPACE: u64 = 0xffff << 48;

pub(super) fn recognise(first_line: &str) -> bool {
    Heading::parse(first_line).is_some_and(|it| it.nanoseconds.is_some() || it.rest.is_empty())
}

pub(super) fn read(lines: &mut Lines<impl Read>) -> Result<Profile, ReadError> {
    let mut reader = Reader::default();
    lines.for_each(|line| reader.line(line))?;
    reader.end_sample()?;
    if reader.samples == 0 {
        return Err(Fault::Empty.into());
    }
    let event = reader.event.unwrap_or_default();
    let period = if event.ends_with("-clock") { reader.periods / reader.samples } else { 0 };
    let header = Header {
        title: if reader.other_events { format!("perf: {event} only") } else { String::new() },
        period: Duration::from_nanos(period),
        duration: Duration::from_nanos(reader.latest),
        lost: reader.lost,
        ..Header::default()
    };
    Ok(reader.intake.finish(header).with_short_stacks_marked())
}

#[derive(Default)]
struct Reader {
    intake: Intake,
    /// The first sample's event. Counts of different events cannot be added.
    event: Option<String>,
    other_events: bool,
    processes: FxHashMap<u32, Arc<Process>>,
    /// `None` within a sample that is left out.
    sample: Option<(ThreadId, u64)>,
    leaf_first: Vec<perf_names::Read>,
    /// Inlined functions learn their module from the frame that holds them, which comes later.
    inlined: Vec<Frame>,
    inlined_at: u64,
    names_modules: bool,
    start: Option<u64>,
    latest: u64,
    samples: u64,
    periods: u64,
    lost: u64,
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<(), Fault> {
        // A heading may be indented too, and a command such as `cc` looks like an address.
        let heading = (!line.starts_with('\t')).then(|| Heading::parse(line)).flatten();
        if let Some(heading) = heading {
            return self.begin_sample(&heading);
        }
        match Call::parse(line) {
            Some(call) if call.module.is_some() || !self.names_modules => self.call(&call),
            None if is_source_line(line) => Ok(()),
            _ => Err(Fault::Damaged(format!("{} is neither a sample nor a frame", quote(line)))),
        }
    }

    fn begin_sample(&mut self, heading: &Heading) -> Result<(), Fault> {
        self.end_sample()?;
        if heading.event.starts_with("PERF_RECORD") || heading.rest.starts_with("PERF_RECORD") {
            let lost = heading.rest.strip_prefix("PERF_RECORD_LOST lost ");
            self.lost = self.lost.saturating_add(lost.and_then(|n| n.parse().ok()).unwrap_or(0));
            return Ok(());
        }
        let event = event_name(heading.event);
        if self.event.get_or_insert_with(|| event.to_owned()) != event {
            self.other_events = true;
            return Ok(());
        }
        let now = heading.nanoseconds.unwrap_or(0);
        let time = now.saturating_sub(*self.start.get_or_insert(now));
        self.latest = self.latest.max(time);
        self.samples += 1;
        self.periods = self.periods.saturating_add(heading.period);
        let name = self.intake.text(heading.command);
        // The text names only threads, so a process goes by its main thread or its first.
        let new =
            || Arc::new(Process { pid: heading.pid, name: name.clone(), ..Process::default() });
        let process = self.processes.entry(heading.pid).or_insert_with(new);
        if heading.tid == heading.pid && process.name != name {
            *process = new();
        }
        let process = process.clone();
        self.sample = Some((self.intake.thread(Thread { process, tid: heading.tid, name })?, time));
        Call::parse(heading.rest).map_or(Ok(()), |leaf| self.call(&leaf))
    }

    fn call(&mut self, call: &Call) -> Result<(), Fault> {
        self.names_modules |= call.module.is_some();
        if self.sample.is_none() {
            return Ok(());
        }
        limits::DEPTH.check(self.leaf_first.len() + self.inlined.len())?;
        if call.address != self.inlined_at {
            self.release_inlined(None)?;
        }
        if let Some(trampoline) = perf_names::Read::trampoline(call.symbol, &mut self.intake) {
            self.leaf_first.push(trampoline?);
            return Ok(());
        }
        let frame = frame(call, &mut self.intake);
        if frame.inlined {
            self.inlined_at = call.address;
            self.inlined.push(frame);
            return Ok(());
        }
        self.release_inlined(Some(&frame))?;
        self.leaf_first.push(perf_names::Read::plain(frame, &mut self.intake)?);
        Ok(())
    }

    /// perf calls a function inlined whenever its symbol is not its name in the debug information,
    /// so with no holder, the outermost one is the real frame.
    fn release_inlined(&mut self, holder: Option<&Frame>) -> Result<(), Fault> {
        if let (None, Some(outermost)) = (holder, self.inlined.last_mut()) {
            outermost.inlined = false;
        }
        for mut frame in self.inlined.drain(..) {
            if let Some(holder) = holder {
                frame.module = holder.module.clone();
            }
            self.leaf_first.push(perf_names::Read::plain(frame, &mut self.intake)?);
        }
        Ok(())
    }

    fn end_sample(&mut self) -> Result<(), Fault> {
        self.release_inlined(None)?;
        let stack = perf_names::arrange(self.leaf_first.drain(..).rev());
        self.sample.take().map_or(Ok(()), |(thread, time)| self.intake.add(&stack, thread, time, 1))
    }
}

/// `cycles` from `cycles:u`, and from a hybrid processor's `cpu_atom/cycles/`.
fn event_name(event: &str) -> &str {
    match event.split_once('/') {
        Some((unit, rest)) if unit.starts_with("cpu_") => rest.split(['/', ':']).next(),
        Some((name, _)) => Some(name),
        None => event.rsplit_once(':').filter(|(_, flags)| flags.len() <= 4).map(|(name, _)| name),
    }
    .unwrap_or(event)
}

/// What `-F +srcline` adds below a frame: `  deflate.c:980` or `  libz.so.1[618f]`.
fn is_source_line(line: &str) -> bool {
    line.starts_with("  ") && line.contains([':', '['])
}

fn frame(call: &Call, intake: &mut Intake) -> Frame {
    let name = intake.text(crate::profile::function_name(call.symbol));
    let module = call.module.unwrap_or("");
    let is_generated = module.starts_with("//anon")
        || module.contains("/jitted-")
        || (module.contains("/perf-") && module.ends_with(".map"));
    // A DWARF walk that runs out of stack ends with an address of all ones.
    if (KERNEL_SPACE..u64::MAX).contains(&call.address) {
        return Frame::new(FrameKind::Kernel, name);
    }
    match module {
        _ if is_generated && &*name == "[unknown]" => Frame::new(FrameKind::Generated, "[anon]"),
        _ if is_generated => Frame::new(FrameKind::Generated, name),
        "[unknown]" => Frame::new(FrameKind::Native, name),
        "inlined" => Frame {
            module: Some(intake.module("", None)),
            inlined: true,
            ..Frame::new(FrameKind::Native, name)
        },
        path => Frame {
            module: Some(intake.module(path, None)),
            address: call.address.saturating_sub(call.offset.unwrap_or(0)),
            ..Frame::new(FrameKind::Native, name)
        },
    }
}
