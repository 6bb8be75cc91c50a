//! Targets that lie to the profiler, each recorded beside an honest one.

use std::fs;

use unwinder_testkit::command::output;
use unwinder_testkit::pythons::Python;

use crate::recorded::{Recorded, Stack};
use crate::session::{Session, workload};

/// The traps ask for a gigabyte or more.
const MOST_MEGABYTES: u32 = 400;

fn session() -> Session {
    Session::new().rate(499)
}

/// The honest target's stacks stay right, and the profiler within its memory and time.
fn survive(session: &mut Session, python: &Python, trap: &str) -> Recorded {
    session.wrapper = workload(python, "peak_memory.py");
    let mut honest = session.start(&workload(python, "pure.py --wait"));
    let mut hostile = session.start(&workload(python, &format!("hostile.py {trap}")));
    let profiler =
        session.watch(&format!("-p {} -p {}", honest.child.0.id(), hostile.child.0.id()));
    let stdout = std::thread::scope(|scope| {
        scope.spawn(|| hostile.run_until_ready());
        honest.run_until_ready()
    });
    hostile.run_to_end();
    // A trap may cost samples, which are then counted as lost.
    let recorded = session.collect(profiler, &stdout);
    let tolerance = if recorded.stat("/lost") == 0 { 0.2 } else { 1.0 };
    let recorded = recorded.with_count_tolerance(tolerance);
    recorded.assert_hot_stack(&["<module>", "run", "rank", "crunch"]);
    assert_stayed_small(&recorded);
    recorded
}

#[track_caller]
fn assert_stayed_small(recorded: &Recorded) {
    let peak: u32 = recorded.stderr.rsplit_once("peak MB ").unwrap().1.trim().parse().unwrap();
    assert!(peak < MOST_MEGABYTES, "{peak} MB");
}

fn has(stack: &Stack, start: &str) -> bool {
    stack.frames.iter().any(|frame| frame.starts_with(start))
}

/// Nine in ten of the samples in the trap are as expected. The others are on the way in or out.
#[track_caller]
fn assert_trapped(recorded: &Recorded, is_expected: impl Fn(&Stack) -> bool) {
    let trapped = recorded.stacks.iter().filter(|stack| stack.thread.contains("trap"));
    let (expected, others): (Vec<_>, Vec<_>) = trapped.partition(|stack| is_expected(stack));
    let count = |stacks: &[&Stack]| stacks.iter().map(|stack| stack.count).sum::<u64>();
    let shown = others.iter().max_by_key(|stack| stack.count).map(|stack| stack.frames.join(";"));
    assert!(count(&expected) > 9 * count(&others), "{:.3000}", shown.unwrap_or_default());
}

fn is_marked(stack: &Stack) -> bool {
    stack.frames[0].starts_with("[incomplete")
}

/// Whole, with its Python frames, whatever became of the native names.
fn is_whole(stack: &Stack) -> bool {
    !is_marked(stack) && has(stack, "<module>") && has(stack, "spin (")
}

#[test]
fn a_chain_of_frames_that_is_a_circle_is_marked() {
    for version in ["3.9", "3.11", "3.14"] {
        assert_trapped(&survive(&mut session(), &python!(version), "cycle"), is_marked);
    }
}

#[test]
fn absurd_lengths_cost_only_their_own_frame_its_name() {
    for version in ["3.11", "3.13"] {
        let recorded = survive(&mut session(), &python!(version), "lengths");
        assert_trapped(&recorded, |stack| is_whole(stack) && has(stack, "checksum"));
        let frames = recorded.stacks.iter().flat_map(|stack| &stack.frames);
        assert!(frames.map(|frame| frame.chars().count()).max() < Some(21_000));
    }
}

#[test]
fn huge_line_tables_are_not_all_kept() {
    let recorded = survive(&mut session(), &python!("3.13"), "line_tables");
    assert_trapped(&recorded, |stack| has(stack, "line_tables.<locals>.heavy"));
}

#[test]
fn an_interpreter_that_claims_another_version_is_marked() {
    let python = python!("3.11");
    assert_trapped(&survive(&mut session(), &python, "wrong_version"), |stack| {
        is_marked(stack) && has(stack, "checksum")
    });
}

#[test]
fn a_library_that_is_truncated_while_mapped() {
    let recorded = survive(&mut session(), &python!("3.13"), "truncated");
    // Its rules may be gone before the agent has read them.
    assert_trapped(&recorded, |stack| has(stack, "spin ("));
}

#[test]
fn tables_of_gigabytes_in_sparse_files_are_not_read() {
    assert_trapped(&survive(&mut session(), &python!("3.13"), "sparse_tables"), is_whole);
}

#[test]
fn a_hash_table_without_buckets_is_not_searched() {
    assert_trapped(&survive(&mut session(), &python!("3.13"), "hash_table"), is_whole);
}

#[test]
fn a_damaged_line_table_costs_only_its_own_file_the_names() {
    let line = workload(&python!("debian"), "hostile.py line_table");
    let recorded = session().options("--native-lines").launch(&line);
    assert!(recorded.stderr.contains("are damaged"), "{}", recorded.stderr);
    assert_trapped(&recorded, is_whole);
}

#[test]
fn compressed_tables_of_gigabytes_are_not_unpacked() {
    let (mut session, python) = (session().options("--native-lines"), python!("debian"));
    session.wrapper = workload(&python, "peak_memory.py");
    let recorded = session.launch(&workload(&python, "hostile.py packed_tables"));
    assert_stayed_small(&recorded);
    assert_trapped(&recorded, is_whole);
}

#[test]
fn names_with_markup_escape_codes_and_no_encoding_stay_text() {
    let mut session = session().options("-o out.html -o out.svg -o out.txt -f text");
    let recorded = survive(&mut session, &python!("3.13"), "names");
    assert_trapped(&recorded, |stack| is_whole(stack) && has(stack, "</script><img src=x>"));
    for name in ["out.folded", "out.txt", "out.html", "out.svg"] {
        let text = fs::read_to_string(session.path(name)).unwrap();
        assert!(text.contains("[2J") && !text.contains('\u{1b}'), "{name}");
        assert_eq!(text.contains("<img"), name == "out.folded" || name == "out.txt", "{name}");
    }
}

#[test]
fn a_debug_file_is_read_only_if_the_target_could() {
    for (mode, is_named) in [("644", true), ("600", false)] {
        let mut session = session();
        let script = format!(
            "chmod 755 . && cp $NATIVE/libfirst.so . && objcopy --only-keep-debug libfirst.so names \
             && objcopy --strip-all --add-gnu-debuglink names libfirst.so && chmod {mode} names"
        );
        output(&mut session.command(&["sh".into(), "-c".into(), script])).unwrap();
        let recorded = survive(&mut session, &python!("3.13"), "as_nobody");
        assert_trapped(&recorded, |stack| {
            has(stack, "first_outer") && has(stack, "first_inner") == is_named
        });
    }
}
