//! Several profiles as one.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::Duration;

use super::{Header, Profile, ProfileBuilder, Sample, StackId};

impl Profile {
    /// Adds up the counts. The period is the mean over all samples, which keeps the total time.
    ///
    /// Profiles that all know their start share one timeline; otherwise one follows another.
    pub fn merge<P: Borrow<Profile>>(profiles: impl IntoIterator<Item = P>) -> Profile {
        let owned: Vec<P> = profiles.into_iter().collect();
        let profiles: Vec<&Profile> = owned.iter().map(Borrow::borrow).collect();
        let mut header = merged_header(&profiles);
        let mut builder = ProfileBuilder::default();
        let mut sources = BTreeMap::new();
        for profile in profiles {
            let offset = match header.start.zip(profile.header.start) {
                Some((earliest, start)) => start.duration_since(earliest).unwrap_or_default(),
                None => header.duration,
            };
            header.duration = header.duration.max(offset.saturating_add(profile.header.duration));
            append(&mut builder, profile, offset.as_nanos().try_into().unwrap_or(u64::MAX));
            sources.extend(profile.sources.clone());
        }
        Profile { sources, ..builder.finish(header) }
    }
}

fn merged_header(profiles: &[&Profile]) -> Header {
    let headers = || profiles.iter().map(|profile| &profile.header);
    let titles: indexmap::IndexSet<&str> = headers().map(|header| &*header.title).collect();
    let title = match Vec::from_iter(titles).as_slice() {
        [first, more @ ..] if more.len() > 2 => format!("{first} and {} more", more.len()),
        few => few.join(" + "),
    };
    Header {
        title,
        mode: headers().next().map(|header| header.mode).unwrap_or_default(),
        period: mean_period(profiles),
        // `None` is less than any time.
        start: headers().map(|header| header.start).min().flatten(),
        duration: Duration::ZERO,
        lost: headers().fold(0, |lost, header| lost.saturating_add(header.lost)),
    }
}

fn mean_period(profiles: &[&Profile]) -> Duration {
    let (mut nanoseconds, mut samples) = (0_u128, 0_u128);
    for profile in profiles.iter().filter(|profile| !profile.header.period.is_zero()) {
        let count = u128::from(profile.sample_count());
        nanoseconds = nanoseconds.saturating_add(profile.header.period.as_nanos() * count);
        samples += count;
    }
    match nanoseconds.checked_div(samples) {
        Some(mean) => Duration::from_nanos(mean as u64),
        None => profiles.first().map(|profile| profile.header.period).unwrap_or_default(),
    }
}

fn append(builder: &mut ProfileBuilder, profile: &Profile, offset: u64) {
    let frames: Vec<_> = profile.frames.iter().map(|frame| builder.frame(frame.clone())).collect();
    let threads: Vec<_> = profile.threads.iter().map(|it| builder.thread(it.clone())).collect();
    let mut stacks = vec![StackId::EMPTY];
    for (callers, frame) in profile.stacks.nodes() {
        stacks.push(builder.stacks.push(stacks[callers.0 as usize], frames[frame.0 as usize]));
    }
    for sample in &profile.samples {
        builder.add(Sample {
            stack: stacks[sample.stack.0 as usize],
            thread: threads[sample.thread.0 as usize],
            time: sample.time.saturating_add(offset),
            count: sample.count,
        });
    }
}
