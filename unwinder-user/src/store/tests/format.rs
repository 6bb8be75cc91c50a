//! The format keeps all of the model, and stays readable.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use super::rows;
use crate::profile::{Frame, FrameKind, Mode, Module, Profile, ProfileBuilder, Sample, StackId};
use crate::store::database::DATABASE;
use crate::store::testing::*;
use crate::store::{Feed, Selection, Writer};

const FIXTURE: &str = "tests/continuous/fixtures/format-1";
const DAY: u64 = 86_400;

/// Every kind of frame, and every field of one.
fn varied(start: u64, mode: Mode) -> Profile {
    let module = |path: &str, build_id: Option<&str>, is_interpreter| {
        Some(Arc::new(Module {
            path: path.into(),
            build_id: build_id.map(Into::into),
            is_interpreter,
        }))
    };
    let native = |name: &str| Frame::new(FrameKind::Native, name);
    let frames = [
        Frame::incomplete("no-rule"),
        Frame::new(FrameKind::Label, "[task: größe; \"1\"\n\0]"),
        Frame { module: module("/bin/python3", Some("ab12"), true), ..native("Py_RunMain") },
        Frame::new(FrameKind::Trampoline, "[trampoline]"),
        Frame {
            file: Some("/app/views.py".into()),
            line: 42,
            first_line: 40,
            ..Frame::new(FrameKind::Python, "View.get")
        },
        Frame::new(FrameKind::Jit, "[jit]"),
        Frame {
            module: module("/lib/libz.so.1", None, false),
            address: 0x1a2b0,
            ..native("0x1a2b0")
        },
        Frame { file: Some("".into()), line: u32::MAX, inlined: true, ..native("") },
        Frame::new(FrameKind::Generated, "[anon]"),
        Frame { address: u64::MAX, ..Frame::new(FrameKind::Kernel, "do_syscall_64") },
    ];
    let mut builder = ProfileBuilder::default();
    let frames = frames.map(|frame| builder.frame(frame));
    let deep = builder.stacks.intern(frames.into_iter().cycle().take(100));
    let stacks = [StackId::EMPTY, builder.stacks.intern(frames), deep];
    for (stack, count) in stacks.into_iter().zip([1, 20, 300]) {
        for (service, pid) in [("api", 7), ("worker", u32::MAX)] {
            let thread = builder.thread(thread(service, pid));
            builder.add(Sample { stack, thread, time: 0, count });
        }
    }
    builder.finish(crate::profile::Header { mode, lost: 3, ..header(start, 10) })
}

#[test]
fn every_frame_thread_and_mode_comes_back_as_it_went_in() {
    let modes = [Mode::Cpu, Mode::Wall, Mode::OffCpu, Mode::Gil, Mode::GilWait];
    let (folder, _writer) = store_of(&modes.map(|mode| varied(0, mode)));
    for mode in modes {
        let mut read =
            query(folder.path(), &Selection { mode: Some(mode), ..Selection::default() });
        read.header.title.clear();
        assert_eq!(read.header, varied(0, mode).header);
        assert_eq!(contents(&read), contents(&varied(0, mode)));
    }
}

#[test]
fn names_and_stacks_are_stored_once_even_across_restarts() {
    let (folder, writer) = store_of(&[varied(0, Mode::Cpu)]);
    let sizes =
        || ["names", "modules", "frames", "stacks", "threads"].map(|it| rows(folder.path(), it));
    let before = sizes();
    drop(writer);
    Writer::open(folder.path(), FOREVER).unwrap().append(&varied(10, Mode::Cpu)).unwrap();
    assert_eq!(sizes(), before);
}

#[test]
fn a_store_is_private_to_its_owner() {
    let (folder, _writer) = store_of(&[varied(0, Mode::Cpu)]);
    let files = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = files.chain([folder.path().into()]).collect();
    assert_eq!(paths.len(), 5, "{paths:?}");
    for path in paths {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

/// The fixture was written by [`write_the_fixture`] when format 1 was new. Never write it again.
#[test]
fn a_store_of_format_1_is_read_and_written() {
    let folder = tempfile::tempdir().unwrap();
    let fixture = unwinder_testkit::checkout(FIXTURE).join(DATABASE);
    fs::copy(fixture, folder.path().join(DATABASE)).unwrap();
    let expected = contents(&varied(0, Mode::Cpu));
    let read = |since, until| query(folder.path(), &between(since, until, &[]));
    assert_eq!(read(0, 3600).sample_count(), 2 * 642);
    assert_eq!(read(7 * DAY, 7 * DAY + 60).sample_count(), 2 * 642);
    assert_eq!(contents(&read(9 * DAY, 9 * DAY + 10)), expected);
    assert_eq!(read(9 * DAY + 20, 9 * DAY + 30).header.mode, Mode::OffCpu);
    let feed = Feed::open(folder.path(), "otlp http://collector.test/v1development/profiles");
    assert_eq!(feed.unwrap().backlog().unwrap(), 1);

    let stacks = rows(folder.path(), "stacks");
    Writer::open(folder.path(), FOREVER).unwrap().append(&varied(10 * DAY, Mode::Cpu)).unwrap();
    assert_eq!(contents(&read(10 * DAY, 11 * DAY)), expected);
    assert_eq!(rows(folder.path(), "stacks"), stacks);
}

#[test]
#[ignore = "makes the fixture of a new format"]
fn write_the_fixture() {
    let starts = [0, 10, 7 * DAY, 7 * DAY + 10, 9 * DAY, 9 * DAY + 10];
    let (folder, mut writer) = store_of(&starts.map(|start| varied(start, Mode::Cpu)));
    Feed::open(folder.path(), "otlp http://collector.test/v1development/profiles").unwrap();
    writer.append(&varied(9 * DAY + 20, Mode::OffCpu)).unwrap();
    writer.maintain(at(9 * DAY - 7200)).unwrap();
    writer.maintain(at(9 * DAY)).unwrap();
    writer.checkpoint().unwrap();
    assert_eq!(rows(folder.path(), "(SELECT DISTINCT tier FROM intervals)"), 4);
    let fixture = unwinder_testkit::checkout(FIXTURE);
    fs::create_dir(&fixture).expect("a format's fixture is written once");
    fs::copy(folder.path().join(DATABASE), fixture.join(DATABASE)).unwrap();
}
