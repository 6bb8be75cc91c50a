//! From any tool's pprof to a profile.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::fields::{self, Field, known};
use super::messages::{self as pb, key, tag};
use crate::formats::error::{Fault, ReadError};
use crate::formats::intake::Intake;
use crate::formats::limits;
use crate::formats::spelling::printable;
use crate::profile::{
    Frame, FrameId, FrameKind, Header, Mode, Process, Profile, Text, Thread, ThreadId,
};

const MOST_LABELS: usize = 256;

/// Fields come in any order, so each pass reads what the next one refers to.
pub fn decode(bytes: &[u8]) -> Result<Profile, ReadError> {
    let mut decoder = Decoder::default();
    fields::for_each(bytes, |field| decoder.table_entry(&field))?;
    let (column, unit) = decoder.choose_column()?;
    let mut divisor = decoder.period_in(unit);
    fields::for_each(bytes, |field| match field.tag {
        tag::LOCATION => decoder.location(&field.message()?),
        // Times become counts of the longest period that divides them all.
        tag::SAMPLE if unit.is_some() => {
            divisor = gcd(divisor, value(&field.message()?, column)?);
            Ok(())
        }
        _ => Ok(()),
    })?;
    let divisor = if unit.is_some() { divisor.max(1) } else { 1 };
    fields::for_each(bytes, |field| {
        if field.tag != tag::SAMPLE {
            return Ok(());
        }
        let sample = field.message()?;
        decoder.sample(&sample, value(&sample, column)? / divisor)
    })?;
    let period = unit.map_or(decoder.period_in(Some(1)), |unit| divisor.saturating_mul(unit));
    let header = decoder.header(Duration::from_nanos(period));
    Ok(decoder.intake.finish(header))
}

fn value(sample: &pb::Sample, column: usize) -> Result<u64, Fault> {
    let value = *known(sample.values.get(column), "sample value", column as u64)?;
    let negative = || Fault::Foreign("a count is negative, so this pprof is a difference".into());
    value.try_into().map_err(|_| negative())
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[derive(Default)]
struct Decoder {
    intake: Intake,
    strings: Vec<Text>,
    sample_types: Vec<pb::ValueType>,
    mappings: FxHashMap<u64, pb::Mapping>,
    functions: FxHashMap<u64, pb::Function>,
    /// Leaf first.
    locations: FxHashMap<u64, Vec<FrameId>>,
    location_frames: usize,
    threads: FxHashMap<Vec<pb::Label>, ThreadId>,
    period_type: pb::ValueType,
    period: u64,
    start: u64,
    duration: u64,
    comment: Option<u64>,
}

impl Decoder {
    fn table_entry(&mut self, field: &Field) -> Result<(), Fault> {
        match field.tag {
            tag::SAMPLE_TYPE => self.sample_types.push(field.message()?),
            tag::MAPPING => {
                let mapping: pb::Mapping = field.message()?;
                self.mappings.insert(mapping.id, mapping);
            }
            tag::FUNCTION => {
                let function: pb::Function = field.message()?;
                self.functions.insert(function.id, function);
            }
            tag::STRING => {
                self.strings.push(self.intake.text(&String::from_utf8_lossy(field.bytes)))
            }
            tag::TIME => self.start = field.number,
            tag::DURATION => self.duration = field.number,
            tag::PERIOD_TYPE => self.period_type = field.message()?,
            tag::PERIOD => self.period = field.number,
            tag::COMMENT => {
                self.comment
                    .get_or_insert(fields::varint(&mut { field.bytes }).unwrap_or(field.number));
            }
            _ => {}
        }
        let entries = self.strings.len().max(self.functions.len()).max(self.mappings.len());
        limits::TABLE.check(entries.max(self.sample_types.len()))
    }

    fn string(&self, index: i64) -> Result<&Text, Fault> {
        known(self.strings.get(index as usize), "string", index as u64)
    }

    fn optional(&self, index: i64) -> Result<Option<Text>, Fault> {
        Ok(Some(self.string(index)?.clone()).filter(|text| !text.is_empty()))
    }

    /// Nanoseconds in a value's unit, if it is one of time.
    fn nanoseconds(&self, value: &pb::ValueType) -> Option<u64> {
        let units = ["nanoseconds", "microseconds", "milliseconds", "seconds"];
        let unit = self.string(value.unit).ok()?;
        Some(1000_u64.pow(units.iter().position(|name| *name == &**unit)? as u32))
    }

    /// Zero if unknown.
    fn period_in(&self, unit: Option<u64>) -> u64 {
        let nanoseconds = self.nanoseconds(&self.period_type).unwrap_or(0);
        unit.map_or(0, |unit| self.period.saturating_mul(nanoseconds) / unit)
    }

    /// The count of samples, else the first time, with its unit.
    fn choose_column(&self) -> Result<(usize, Option<u64>), Fault> {
        let Some(first) = self.sample_types.first() else {
            return Err(Fault::Foreign("this is not pprof, for it has no sample types".into()));
        };
        let first = printable(self.string(first.name)?);
        let types = || self.sample_types.iter().enumerate();
        let counts = |it: &pb::ValueType| self.string(it.name).is_ok_and(|n| n.contains("sample"));
        let count = types().find(|(_, it)| counts(it)).map(|(column, _)| (column, None));
        let time = || types().find_map(|(column, it)| Some((column, Some(self.nanoseconds(it)?))));
        let neither = || Fault::Foreign(format!("this pprof counts {first}, not samples or time"));
        count.or_else(time).ok_or_else(neither)
    }

    fn location(&mut self, location: &pb::Location) -> Result<(), Fault> {
        let place = self.place(location)?;
        let mut frames = Vec::new();
        for (height, line) in (1..).zip(&location.lines) {
            let function = known(self.functions.get(&line.function), "function", line.function)?;
            let name = if function.name == 0 { function.system_name } else { function.name };
            let file = self.optional(function.file)?;
            let is_python =
                file.as_ref().is_some_and(|it| it.ends_with(".py") || it.starts_with("<frozen"));
            let frame = Frame {
                kind: if is_python { FrameKind::Python } else { place.kind },
                name: self.string(name)?.clone(),
                file,
                line: line.line.try_into().unwrap_or(0),
                first_line: function.first_line.try_into().unwrap_or(0),
                module: place.module.clone().filter(|_| !is_python),
                inlined: height < location.lines.len(),
                address: place.address,
            };
            frames.push(self.intake.frame(frame)?);
        }
        if frames.is_empty() {
            frames.push(self.intake.frame(place)?);
        }
        self.location_frames += frames.len();
        self.locations.insert(location.id, frames);
        limits::TREE.check(self.location_frames).and(limits::TABLE.check(self.locations.len()))
    }

    /// What the address and the mapping alone say.
    fn place(&mut self, location: &pb::Location) -> Result<Frame, Fault> {
        let mut frame = Frame::new(FrameKind::Native, "");
        frame.address = location.address;
        if let Some(mapping) = self.mappings.get(&location.mapping) {
            frame.address =
                location.address.saturating_sub(mapping.start).wrapping_add(mapping.offset);
            let (file, build_id) =
                (self.string(mapping.file)?.clone(), self.optional(mapping.build_id)?);
            match FrameKind::ALL.into_iter().find(|&kind| file.starts_with(&pb::mapping_name(kind)))
            {
                Some(kind) => frame.kind = kind,
                None => frame.module = Some(self.intake.module(&file, build_id)),
            }
        }
        Ok(Frame { name: format!("{:#x}", frame.address).into(), ..frame })
    }

    fn sample(&mut self, sample: &pb::Sample, count: u64) -> Result<(), Fault> {
        let mut frames = Vec::new();
        for &id in &sample.locations {
            frames.extend(known(self.locations.get(&id), "location", id)?);
            limits::DEPTH.check(frames.len())?;
        }
        frames.reverse();
        let labels = &sample.labels[..sample.labels.len().min(MOST_LABELS)];
        if !self.threads.contains_key(labels) {
            let thread = self.intake.thread(self.thread(labels)?)?;
            self.threads.insert(labels.to_vec(), thread);
            limits::TABLE.check(self.threads.len())?;
        }
        self.intake.add(&frames, self.threads[labels], 0, count)
    }

    fn thread(&self, labels: &[pb::Label]) -> Result<Thread, Fault> {
        let (mut thread, mut process) = (Thread::default(), Process::default());
        for label in labels {
            let (name, text) = (self.string(label.key)?, self.string(label.text)?.clone());
            let id = text.parse().unwrap_or(label.number.try_into().unwrap_or(0));
            match &**name {
                key::PID => process.pid = id,
                key::TID => thread.tid = id,
                key::PROCESS => process.name = text,
                key::THREAD => thread.name = text,
                _ if text.is_empty() => {}
                _ => drop(process.labels.insert(name.clone(), text)),
            }
        }
        Ok(Thread { process: Arc::new(process), ..thread })
    }

    fn header(&self, period: Duration) -> Header {
        let text = |index| self.string(index).map_or("", |text| text);
        let mode = text(self.period_type.name).replace('_', "-");
        Header {
            title: text(self.comment.unwrap_or(0) as i64).to_owned(),
            mode: Mode::ALL.into_iter().find(|it| it.name() == mode).unwrap_or_default(),
            period,
            start: pb::time(self.start),
            duration: Duration::from_nanos(self.duration),
            lost: 0,
        }
    }
}
