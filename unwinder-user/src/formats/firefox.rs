//! The Firefox Profiler's processed format, in the version that the crate pins.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use fxprof_processed_profile::{
    self as fx, CategoryColor, CpuDelta, FrameFlags, FrameInfo, ReferenceTimestamp,
    SamplingInterval, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use super::spelling;
use crate::profile::{FrameKind, Mode, Profile};

/// The format needs an interval, even where the source gives none.
const ASSUMED_PERIOD: Duration = Duration::from_millis(1);

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let header = &profile.header;
    let start = ReferenceTimestamp::from_system_time(header.start.unwrap_or(UNIX_EPOCH));
    let period = if header.period.is_zero() { ASSUMED_PERIOD } else { header.period };
    let period = period.as_nanos() as u64;
    let mut firefox = fx::Profile::new(&header.title, start, SamplingInterval::from_nanos(period));
    firefox.set_symbolicated(true);
    let frames = frames(profile, &mut firefox);
    let threads = threads(profile, &mut firefox);

    let is_timed = profile.samples.iter().any(|sample| sample.time > 0);
    let mut elapsed = 0_u64;
    let mut stacks = FxHashMap::default();
    for sample in &profile.samples {
        let thread = threads[sample.thread.0 as usize];
        let stack = *stacks.entry((sample.thread, sample.stack)).or_insert_with(|| {
            let stack = profile.stacks.root_first(sample.stack).into_iter();
            firefox.intern_stack_frames(thread, stack.map(|id| frames[id.0 as usize].clone()))
        });
        let time =
            Timestamp::from_nanos_since_reference(if is_timed { sample.time } else { elapsed });
        let length = period.saturating_mul(sample.count);
        elapsed = elapsed.saturating_add(length);
        let cpu = CpuDelta::from_nanos(if header.mode == Mode::Cpu { length } else { 0 });
        let weight = sample.count.try_into().map_err(|_| {
            io::Error::other("the Firefox format holds at most 2^31 samples of one stack at a time")
        })?;
        firefox.add_sample(thread, time, stack, cpu, weight);
    }
    Ok(serde_json::to_writer(out, &firefox)?)
}

/// Python frames pass as JavaScript, so that the profiler's own filter can show them alone.
fn frames(profile: &Profile, firefox: &mut fx::Profile) -> Vec<FrameInfo> {
    let python = firefox.add_category("Python", CategoryColor::Blue);
    let native = firefox.add_category("Native", CategoryColor::Orange);
    let kernel = firefox.add_category("Kernel", CategoryColor::Green);
    let generated = firefox.add_category("JIT", CategoryColor::Purple);
    let incomplete = firefox.add_category("Incomplete", CategoryColor::Red);
    (profile.frames.iter())
        .map(|frame| {
            let (category, flags) = match frame.kind {
                FrameKind::Python => (python, FrameFlags::IS_JS),
                FrameKind::Native => (native, FrameFlags::empty()),
                FrameKind::Kernel => (kernel, FrameFlags::empty()),
                FrameKind::Incomplete => (incomplete, FrameFlags::IS_RELEVANT_FOR_JS),
                FrameKind::Label => (fx::CategoryHandle::OTHER, FrameFlags::IS_RELEVANT_FOR_JS),
                _ => (generated, FrameFlags::empty()),
            };
            let label = firefox.intern_string(&spelling::frame(frame));
            FrameInfo { frame: fx::Frame::Label(label), category_pair: category.into(), flags }
        })
        .collect()
}

fn threads(profile: &Profile, firefox: &mut fx::Profile) -> Vec<ThreadHandle> {
    let zero = Timestamp::from_nanos_since_reference(0);
    let mut processes = FxHashMap::default();
    (profile.threads.iter())
        .map(|thread| {
            let process = &thread.process;
            let add = || firefox.add_process(&process.name, process.pid, zero);
            let handle = *processes.entry(process).or_insert_with(add);
            let handle = firefox.add_thread(handle, thread.tid, zero, thread.tid == process.pid);
            firefox.set_thread_name(handle, &thread.name);
            handle
        })
        .collect()
}
