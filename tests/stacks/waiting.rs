//! Time off the CPU, and the GIL.

use std::collections::BTreeMap;

use unwinder_testkit::assert_alone;
use unwinder_testkit::pythons::Python;

use crate::recorded::Recorded;
use crate::session::{Session, workload};

struct Split {
    recorded: Recorded,
    /// By function, as the workload measured them.
    seconds: BTreeMap<String, f64>,
    session: Session,
}

impl Split {
    fn of(python: &Python, mode: &str, case: &str) -> Self {
        Self::in_session(Session::new(), python, mode, case)
    }

    fn in_session(session: Session, python: &Python, mode: &str, case: &str) -> Self {
        let session = session.options(&format!("--mode {mode} -f text -o report"));
        let target = session.start(&workload(python, &format!("waiting.py {case}")));
        let profiler = session.watch(&format!("-p {}", target.child.0.id()));
        let stdout = target.run_to_end();
        let spent = stdout.lines().filter_map(|line| line.strip_prefix("spent ")?.split_once(' '));
        let seconds =
            spent.map(|(name, seconds)| (name.to_owned(), seconds.parse().unwrap())).collect();
        Self { recorded: session.collect(profiler, &stdout), seconds, session }
    }

    /// The seconds of the stacks that have a frame starting with each of `names`.
    fn recorded(&self, names: &[&str]) -> f64 {
        let has_all = |frames: &[String]| {
            names.iter().all(|name| frames.iter().any(|frame| frame.starts_with(name)))
        };
        let stacks = self.recorded.stacks.iter().filter(|stack| has_all(&stack.frames));
        stacks.map(|stack| stack.count).sum::<u64>() as f64 / self.session.rate
    }

    /// Within three points of the whole.
    #[track_caller]
    fn assert_near(&self, names: &[&str], truth: f64) {
        let (found, whole) = (self.recorded(names), self.seconds.values().sum::<f64>());
        assert_alone!(
            (found - truth).abs() <= 0.03 * whole,
            "{names:?}: {found} s, not {truth}, of {:?}",
            self.seconds
        );
    }

    fn assert_each_function(&self) {
        for (name, truth) in &self.seconds {
            let called = self
                .recorded
                .stacks
                .iter()
                .flat_map(|stack| &stack.frames)
                .find(|frame| frame.contains(&format!("{name} (/")));
            let qualified =
                called.and_then(|frame| frame.split_inclusive('(').next()).unwrap_or(name);
            self.assert_near(&["timed (", qualified], *truth);
        }
        self.assert_near(&["timed ("], self.seconds.values().sum());
    }
}

#[test]
fn wall_time_splits_into_work_sleep_a_socket_and_a_lock() {
    for version in ["3.11", "3.14"] {
        let split = Split::of(&python!(version), "wall", "split");
        split.assert_each_function();
        split.recorded.assert_complete(0.99);
        let asleep = split.recorded(&["nap (", "do_nanosleep_[k]"]);
        assert_alone!(asleep > 0.9 * split.recorded(&["nap ("]), "{asleep} s in nanosleep");
    }
}

#[test]
fn off_cpu_leaves_work_out_and_tells_runnable_from_blocked() {
    let split = Split::of(&python!("3.13"), "off-cpu", "split");
    split.assert_near(&["nap ("], split.seconds["nap"]);
    split.assert_near(&["work ("], split.recorded(&["work (", "[runnable]"]));
    let blocked = split.recorded(&["nap ("]) - split.recorded(&["nap (", "[runnable]"]);
    assert_alone!((blocked - 20.0 * 0.03).abs() < 0.05, "{blocked}");
}

#[test]
fn very_many_short_waits_add_up_though_few_are_walked() {
    let split = Split::of(&python!("3.13"), "wall", "ping_pong");
    split.assert_each_function();
    assert_alone!(split.recorded.stat("/taken") < 15_000, "{}", split.recorded.stats);
}

#[test]
fn threads_that_never_wake_are_included() {
    let split = Split::of(&python!("3.12"), "wall", "asleep");
    split.assert_each_function();
    let each = split.recorded(&["Thread.run (", "forgotten (", "futex_wait"]) / 50.0;
    // The recording begins a moment before the nap, and ends a moment after it.
    assert_alone!(
        each >= split.seconds["nap"] && each < split.recorded(&["<module> ("]) + 0.25,
        "{each}"
    );
    split.recorded.assert_complete(0.99);
}

#[test]
fn two_threads_that_compete_hold_the_gil_while_the_other_waits() {
    for version in ["3.10", "3.13", "3.15"] {
        let python = python!(version);
        for mode in ["gil", "gil-wait"] {
            let split = Split::of(&python, mode, "competing");
            let gil = &split.recorded.stats["gil"];
            let (held, awaited) =
                (gil["held_seconds"].as_f64().unwrap(), gil["awaited_seconds"].as_f64().unwrap());
            // Each of the two is doing one or the other.
            let both = split.seconds["work"];
            assert_alone!(
                (held + awaited - both).abs() < 0.03 * both && held < 0.53 * both,
                "{version}: {gil} of {both}"
            );
            split.assert_near(&["work ("], if mode == "gil" { held } else { awaited });
            let report = std::fs::read_to_string(split.session.path("report")).unwrap();
            assert!(
                report.contains("GIL held: ") && report.contains("Held while others waited: work "),
                "{report}"
            );
        }
    }
}

/// The clock of the aarch64 guest counts instructions, and so stands still in a pause.
#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "run by `cargo xtask vm`"]
fn wall_time_has_the_pauses_of_a_guest() {
    let session = crate::host::guest_session();
    Split::in_session(session, &python!("3.13"), "wall", "paused").assert_each_function();
}

#[test]
fn a_c_call_that_releases_the_gil_does_not_hold_it() {
    let split = Split::of(&python!("3.12"), "gil", "releasing");
    split.assert_near(&["releasing.<locals>.keeps ("], split.seconds["keeps"]);
    split.assert_near(&["releasing.<locals>.releases ("], 0.0);
}

#[test]
fn a_build_without_a_gil_says_so() {
    let split = Split::of(&python!("3.14t"), "gil", "competing");
    assert!(split.recorded.stderr.contains("free-threaded"), "{}", split.recorded.stderr);
}
