use std::sync::Arc;

use super::*;
use crate::profile::{Frame, FrameKind, Process, ProfileBuilder, Sample, Thread};

/// One second at 100 Hz. A stack is `name:line` words, root first; a word with no line is native.
fn second(stacks: &[(u32, &str, u64)]) -> Profile {
    let mut builder = ProfileBuilder::default();
    let process = Arc::new(Process { pid: 7, name: "app".into(), ..Process::default() });
    for &(tid, stack, count) in stacks {
        let frame = |word: &str| match word.split_once(':') {
            Some((name, line)) => Frame {
                file: Some("/srv/shop/app.py".into()),
                line: line.parse().unwrap(),
                ..Frame::new(FrameKind::Python, name)
            },
            None => Frame::new(FrameKind::Native, word),
        };
        let frames: Vec<_> = stack.split(' ').map(|word| builder.frame(frame(word))).collect();
        let name = format!("worker{tid}").into();
        let thread = builder.thread(Thread { process: process.clone(), tid, name });
        let stack = builder.stacks.intern(frames);
        builder.add(Sample { stack, thread, time: 0, count });
    }
    let (period, duration) = (Duration::from_millis(10), Duration::from_secs(1));
    builder.finish(Header { period, duration, ..Header::default() })
}

fn model() -> Model {
    let mut model = Model::new("app".into(), Mode::Cpu, View::Mixed, Tab::Functions);
    model.add(second(&[(7, "main:1 walk:5 walk:6", 60), (8, "main:2 deflate", 40)]));
    model.add(second(&[(7, "main:1 walk:5 walk:6", 80), (8, "main:2 deflate", 20)]));
    model
}

fn rows_after(model: &mut Model, keys: &str) -> Vec<String> {
    for key in keys.chars() {
        model.press(KeyEvent::from(match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            key => KeyCode::Char(key),
        }));
    }
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    model.plain(10).lines().skip(3).map(squeezed).collect()
}

#[test]
fn a_recursive_function_counts_once_and_now_is_the_last_interval() {
    let rows = [
        "80.0% 70.0% 70.0% 1.40 1.40 walk (shop/app.py)",
        "20.0% 30.0% 30.0% 0.60 0.60 deflate",
        "0.0% 0.0% 100.0% 0.00 2.00 main (shop/app.py)",
    ];
    assert_eq!(rows_after(&mut model(), ""), rows);
    assert_eq!(rows_after(&mut model(), "s"), [rows[2], rows[0], rows[1]]);
    assert_eq!(rows_after(&mut model(), "/SRV\n"), [rows[0], rows[2]]);
    assert_eq!(rows_after(&mut model(), "/q\x1b"), rows);
}

#[test]
fn another_view_counts_the_past_again() {
    let rows = rows_after(&mut model(), "f2");
    assert_eq!(rows[1], "20.0% 30.0% 30.0% 0.60 0.60 main (shop/app.py:2)");
}

#[test]
fn a_thread_can_be_singled_out() {
    let model = &mut model();
    assert_eq!(rows_after(model, "4"), ["100% 100.0% 2.00 7 app"]);
    assert_eq!(
        rows_after(model, "3"),
        ["80% 70.0% 1.40 7 7 worker7", "20% 30.0% 0.60 7 8 worker8"]
    );
    assert_eq!(rows_after(model, "j\n")[0], "100.0% 100.0% 100.0% 0.60 0.60 deflate");
    assert_eq!(rows_after(model, "\x1b").len(), 3);
}

#[test]
fn a_pause_freezes_the_rows_and_loses_nothing() {
    let model = &mut model();
    let before = rows_after(model, "p");
    (0..3).for_each(|_| model.add(second(&[(7, "late", 100)])));
    assert_eq!((rows_after(model, ""), model.seen().sample_count()), (before, 500));
    assert_eq!(rows_after(model, "p")[0], "100.0% 60.0% 60.0% 3.00 3.00 late");
    assert_eq!((rows_after(model, "r").len(), model.seen().sample_count()), (0, 0));
}
