//! Old data grows coarser, then goes.

use std::fs;
use std::time::Duration;

use super::rows;
use crate::store::testing::*;
use crate::store::{Feed, Reader, Retention, Selection, Writer};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Each interval has one sample in each of `width` stacks.
fn append_hours(writer: &mut Writer, hours: u64, width: usize) {
    let stacks: Vec<_> = (0..width).map(|leaf| format!("main;f{leaf}")).collect();
    for start in (0..hours * HOUR).step_by(10) {
        let pid = 1 + (start / 600) as u32;
        let samples: Vec<_> = stacks.iter().map(|stack| ("api", pid, &**stack, 1)).collect();
        writer.append(&interval(start, &samples)).unwrap();
    }
}

#[test]
fn intervals_become_minutes_then_hours_and_keep_their_totals() {
    let (folder, mut writer) = store_of(&[]);
    append_hours(&mut writer, 3, 1);
    let reader = Reader::open(folder.path()).unwrap();
    let ask = |since, until, filter| reader.profile(&between(since, until, filter)).unwrap();
    let count = |since, until| ask(since, until, &[]).profile.sample_count();
    for (now, in_ten_seconds) in [(3 * HOUR, 1), (7 * DAY, 6), (9 * DAY, 360)] {
        writer.maintain(at(now)).unwrap();
        assert_eq!((count(720, 730), count(0, 3 * HOUR)), (in_ten_seconds, 1080));
        let by_pid = ask(0, HOUR, &["pid=2"]);
        let expected = if now < 9 * DAY { (60, false) } else { (0, true) };
        assert_eq!((by_pid.profile.sample_count(), by_pid.lacks_threads), expected);
        let timeline = reader.timeline(&between(0, 9 * DAY, &[]), "service").unwrap();
        assert!((timeline.series[0].seconds.iter().sum::<f64>() - 54.0).abs() < 1e-6);
    }
}

#[test]
fn a_long_query_counts_each_sample_once_whichever_tier_it_reads() {
    let (folder, mut writer) = store_of(&[]);
    append_hours(&mut writer, 4, 120);
    writer.maintain(at(4 * HOUR)).unwrap();
    for needs_threads in [false, true] {
        let selection = Selection { needs_threads, ..between(10, 4 * HOUR - 10, &[]) };
        let profile = query(folder.path(), &selection);
        assert_eq!(profile.sample_count(), 120 * (4 * 360 - 2));
        assert_eq!(profile.threads.iter().any(|it| it.process.pid == 0), !needs_threads);
    }
}

#[test]
fn what_expires_takes_its_own_names_along_and_leaves_shared_ones() {
    let folder = tempfile::tempdir().unwrap();
    let retention = Retention { age: Duration::from_secs(DAY), ..FOREVER };
    let mut writer = Writer::open(folder.path(), retention).unwrap();
    let shared = "main;".repeat(40);
    let old = interval(0, &[("old", 1, &format!("{shared}old"), 1)]);
    let new = interval(DAY, &[("new", 2, &format!("{shared}new"), 2)]);
    let feed = Feed::open(folder.path(), "there").unwrap();
    for profile in [&old, &new] {
        writer.append(profile).unwrap();
        writer.maintain(profile.header.start.unwrap()).unwrap();
    }
    writer.maintain(at(DAY + 4 * HOUR)).unwrap();
    assert_eq!(contents(&query(folder.path(), &Selection::default())), contents(&new));
    assert_eq!(rows(folder.path(), "names WHERE text LIKE '%old%'"), 0);
    assert_eq!(feed.peek().unwrap().unwrap().missed, 1);

    let mut again = old.clone();
    again.header = header(2 * DAY, 10);
    writer.append(&again).unwrap();
    assert_eq!(contents(&query(folder.path(), &between(2 * DAY, 3 * DAY, &[]))), contents(&old));
}

#[test]
fn the_folder_stays_within_its_size_and_keeps_the_newest() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = 1_000_000;
    let mut writer = Writer::open(folder.path(), Retention { bytes, ..FOREVER }).unwrap();
    for start in (0..2 * HOUR).step_by(10) {
        let stacks: Vec<_> = (0..20).map(|leaf| format!("main;{start:050}.{leaf}")).collect();
        let samples: Vec<_> = stacks.iter().map(|stack| ("api", 1, &**stack, 1)).collect();
        writer.append(&interval(start, &samples)).unwrap();
        writer.maintain(at(start)).unwrap();
        let files = fs::read_dir(folder.path()).unwrap();
        let size: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(size <= bytes, "{size} bytes at {start}");
    }
    let count = |since, until| query(folder.path(), &between(since, until, &[])).sample_count();
    assert_eq!((count(0, HOUR), count(2 * HOUR - 600, 2 * HOUR)), (0, 60 * 20));
}

#[test]
fn a_clock_that_jumps_both_ways_loses_nothing_and_counts_nothing_twice() {
    let (folder, mut writer) = store_of(&[]);
    let starts = [5 * HOUR, 6 * HOUR, 5 * HOUR, 4000 * DAY, 0, 5 * HOUR + 5, 6 * HOUR, 7 * HOUR];
    for (start, bit) in starts.into_iter().zip(0..) {
        writer.append(&interval(start, &[("api", 1, "a", 1 << bit)])).unwrap();
        writer.maintain(at(start)).unwrap();
        let all = query(folder.path(), &Selection::default());
        assert_eq!(all.sample_count(), (2 << bit) - 1);
    }
    assert_eq!(query(folder.path(), &between(5 * HOUR, 6 * HOUR, &[])).sample_count(), 0b100101);
}
