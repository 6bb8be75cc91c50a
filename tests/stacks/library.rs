//! The library's own interface, and its example.

#[path = "../../unwinder-user/examples/hottest_lines.rs"]
#[expect(dead_code, reason = "the test stands in for `main`")]
mod example;

use std::time::Duration;

use unwinder::{Format, FrameKind, Recorder};

use crate::session::{Session, words};

const BUSY: &str = "import zlib
def squeeze(): zlib.compress(bytes(range(256)) * 40000)
print('ready', flush=True)
while True: squeeze()";

#[test]
fn the_example_finds_the_hot_line_and_draws_it() {
    let session = Session::new();
    let target = session.start(&[python!("3.13").words(), vec!["-c".into(), BUSY.into()]].concat());
    let lines = example::hottest_lines(target.child.0.id(), &session.path("out.svg")).unwrap();
    assert_eq!(lines[0].1, "squeeze <string>:2", "{lines:?}");
    assert!(std::fs::read_to_string(session.path("out.svg")).unwrap().contains("deflate ("));
}

#[test]
fn a_recording_ends_with_its_process_and_its_stacks_add_up_to_its_folded_text() {
    let session = Session::new();
    let program = BUSY.replace("while True", "import time\nwhile time.process_time() < 4");
    let target = session.start(&[python!("3.13").words(), vec!["-c".into(), program]].concat());
    let profile = Recorder::new(target.child.0.id()).record(Duration::MAX).unwrap();
    let commonest = profile.stacks().max_by_key(|stack| stack.samples()).unwrap();
    let python = commonest.frames().filter(|frame| frame.kind() == FrameKind::Python);
    let python: Vec<_> = python.map(|frame| (frame.name(), frame.line())).collect();
    assert_eq!(python, [("<module>", Some(5)), ("squeeze", Some(2))]);
    let deflate = commonest.frames().find(|frame| frame.name() == "deflate").unwrap();
    assert!(commonest.is_complete() && deflate.module().unwrap().contains("libz"));
    let mut folded = Vec::new();
    profile.write(Format::Folded, &mut folded).unwrap();
    let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(
        String::from_utf8(folded).unwrap().lines().map(count).sum::<u64>(),
        profile.stacks().map(|stack| stack.samples()).sum::<u64>()
    );
}

#[test]
fn what_cannot_be_recorded_is_an_error() {
    let target =
        Session::new().start(&[words("sh -c"), vec!["echo ready; read x".into()]].concat());
    let running = || Recorder::new(target.child.0.id());
    for (recorder, cause) in [
        (Recorder::new(0), "no process 0"),
        (Recorder::new(u32::MAX), "no process"),
        (running().rate(0), "at least one"),
        (running().rate(u32::MAX), "at most"),
    ] {
        let error = recorder.record(Duration::ZERO).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
