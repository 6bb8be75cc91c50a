//! Selecting by time, label and mode.

use std::time::Duration;

use crate::profile::Mode;
use crate::store::testing::*;
use crate::store::{Condition, Feed, Reader, Selection};

fn three_intervals() -> (tempfile::TempDir, crate::store::Writer) {
    store_of(&[
        interval(0, &[("api", 1, "main;a", 1), ("worker", 2, "main;b", 10)]),
        interval(10, &[("api", 3, "main;a", 100), ("cron", 4, "main;c", 1000)]),
        interval(20, &[("api", 1, "main;b", 10_000)]),
    ])
}

#[test]
fn adjacent_ranges_add_up_and_a_short_range_gets_its_interval() {
    let (folder, _writer) = three_intervals();
    let count = |since, until| query(folder.path(), &between(since, until, &[])).sample_count();
    assert_eq!(count(0, 30), 11_111);
    assert_eq!((count(0, 13), count(13, 30)), (11, 11_100));
    assert_eq!((count(0, 17), count(17, 30)), (1111, 10_000));
    assert_eq!(count(11, 12), 1100);
    assert_eq!(count(30, 99), 0);
}

#[test]
fn conditions_on_one_key_are_alternatives_and_the_rest_must_all_hold() {
    let (folder, _writer) = three_intervals();
    let count = |filter: &[&str]| query(folder.path(), &between(0, 30, filter)).sample_count();
    assert_eq!(count(&["service=api"]), 10_101);
    assert_eq!(count(&["service=cron", "service=worker"]), 1010);
    assert_eq!(count(&["service=api", "pid!=1"]), 100);
    assert_eq!(count(&["process=python", "thread=main", "pod="]), 11_111);
    assert_eq!(count(&["colour=red"]), 0);
    assert!("service".parse::<Condition>().is_err() && "=api".parse::<Condition>().is_err());
}

#[test]
fn beyond_the_limit_rare_stacks_keep_their_count_and_their_shared_root() {
    let root = "main;".repeat(16);
    let [hot, warm, cold] = ["hot", "warm", "cold"].map(|leaf| format!("{root}{leaf}"));
    let stored =
        [("api", 1, &*cold, 1), ("api", 1, &hot, 100), ("api", 1, &warm, 10), ("api", 1, "x", 2)];
    let (folder, _writer) = store_of(&[interval(0, &stored)]);
    let profile = query(folder.path(), &Selection { max_stacks: Some(1), ..Selection::default() });
    let shown = profile.samples.iter().map(|sample| {
        let frames = profile.stacks.root_first(sample.stack);
        (frames.len(), &*profile.frame(frames[frames.len() - 1]).name, sample.count)
    });
    assert_eq!(
        Vec::from_iter(shown),
        [(17, "hot", 100), (17, "[rare stacks]", 11), (1, "[rare stacks]", 2)]
    );
}

#[test]
fn a_change_of_rate_keeps_the_time_true() {
    let mut faster = interval(10, &[("api", 1, "b", 10)]);
    faster.header.period = PERIOD / 5;
    let (folder, _writer) = store_of(&[interval(0, &[("api", 1, "a", 10)]), faster]);
    let profile = query(folder.path(), &Selection::default());
    assert_eq!((profile.header.period, profile.sample_count()), (PERIOD / 5, 60));
}

#[test]
fn modes_are_never_added_up_and_the_newest_is_the_default() {
    let mut wall = interval(10, &[("api", 1, "a", 7)]);
    wall.header.mode = Mode::Wall;
    let (folder, _writer) = store_of(&[interval(0, &[("api", 1, "a", 1)]), wall]);
    let count = |selection| query(folder.path(), &selection).sample_count();
    assert_eq!(count(Selection::default()), 7);
    assert_eq!(count(Selection { mode: Some(Mode::Cpu), ..Selection::default() }), 1);
    assert_eq!(count(between(0, 10, &[])), 1);
}

#[test]
fn the_timeline_has_each_services_time_where_it_was_spent() {
    let (folder, _writer) = three_intervals();
    let reader = Reader::open(folder.path()).unwrap();
    let timeline = reader.timeline(&between(0, 2400, &["service!=cron"]), "service").unwrap();
    assert_eq!((timeline.start, timeline.step), (at(0), Duration::from_secs(10)));
    assert_eq!(timeline.recorded[..4], [10.0, 10.0, 10.0, 0.0]);
    let series = timeline.series.iter().map(|it| (it.value.as_deref(), &it.seconds[..3]));
    let expected = [(Some("api"), &[0.05, 5.0, 500.0][..]), (Some("worker"), &[0.5, 0.0, 0.0])];
    assert_eq!(series.collect::<Vec<_>>(), expected);
    let labels = reader.labels(&between(10, 20, &[])).unwrap();
    assert_eq!(Vec::from_iter(&labels["service"]), ["api", "cron"]);
}

#[test]
fn a_feed_starts_at_the_end_and_resumes_where_it_was_saved() {
    let (folder, mut writer) = three_intervals();
    let mut feed = Feed::open(folder.path(), "there").unwrap();
    assert!(feed.peek().unwrap().is_none());
    for count in [1, 2] {
        writer.append(&interval(30, &[("api", 1, "a", count)])).unwrap();
    }
    let first = feed.peek().unwrap().unwrap();
    assert_eq!(first.profile.sample_count(), 1);
    feed.advance(&first);
    feed.save().unwrap();
    let feed = Feed::open(folder.path(), "there").unwrap();
    assert_eq!(feed.backlog().unwrap(), 1);
    assert_eq!(feed.peek().unwrap().unwrap().profile.sample_count(), 2);
}
