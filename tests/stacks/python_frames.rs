//! Python frames: their order, names and lines.

use unwinder_testkit::pythons::VERSIONS;

use crate::session::{Session, record, workload};

/// One version for each way of marking a run of frames.
const BORDERS: [&str; 6] = ["3.9", "3.10", "3.11", "3.12", "3.14", "3.15"];

#[test]
fn c_calls_back_into_python_many_levels_deep() {
    let levels = ["call_back", "descend"].repeat(150);
    let truth = [&["<module>"], &levels[..], &["run", "work", "checksum"]].concat();
    for version in BORDERS {
        record(&python!(version), "deep_callbacks.py").assert_hot_stack(&truth);
    }
}

#[test]
fn deep_recursion() {
    for (version, depth) in [("3.9", 900), ("3.11", 900), ("3.13", 900), ("3.15", 2045)] {
        let truth =
            [&["<module>"], &["recurse"].repeat(depth)[..], &["run", "work", "checksum"]].concat();
        record(&python!(version), &format!("recursion.py {depth}")).assert_hot_stack(&truth);
    }
}

#[test]
fn beyond_the_limit_the_leaf_end_is_kept_and_the_cut_is_marked() {
    let truth =
        [&["[incomplete: too-deep]"], &["recurse"].repeat(4094)[..], &["run", "work", "checksum"]]
            .concat();
    record(&python!("3.13"), "recursion.py 5000").assert_hot_stack(&truth);
}

#[test]
fn generators_and_coroutines() {
    for version in BORDERS {
        let truth = ["<module>", "run", "work", "serve", "consume", "relay", "produce", "checksum"];
        record(&python!(version), "generators.py").assert_hot_stack(&truth);
    }
}

#[test]
fn the_frame_under_a_specialised_constructor_is_left_out() {
    for version in ["3.13", "3.14t", "3.15"] {
        record(&python!(version), "constructor.py").assert_hot_stack(&[
            "<module>",
            "run",
            "work",
            "Row.__init__",
            "checksum",
        ]);
    }
}

#[test]
fn one_busy_thread_among_thousands() {
    for (version, threads) in [("3.11", 300), ("3.15", 300), ("3.13", 3000)] {
        record(&python!(version), &format!("idle_threads.py {threads}"))
            .assert_hot_stack(&["busy", "run", "work", "checksum"]);
    }
}

#[test]
fn free_threaded_builds_have_right_lines_in_every_thread() {
    for version in ["3.13t", "3.14t"] {
        record(&python!(version), "parallel_threads.py")
            .assert_hot_stack(&["worker", "run", "crunch"]);
    }
}

#[test]
fn two_call_chains_in_turn_are_never_mixed() {
    let chains = [
        ["<module>", "run", "work", "a1", "a2", "a3", "a4"].to_vec(),
        ["<module>", "run", "work", "b1", "b2", "b3"].to_vec(),
    ];
    for version in VERSIONS {
        let recorded =
            Session::new().rate(9973).launch(&workload(&python!(version), "alternation.py"));
        let is_true = |outline: &[&str]| {
            let names: Vec<_> =
                outline.iter().map(|frame| frame.split(':').next().unwrap()).collect();
            names.len() >= 2
                && (names.get(2) == Some(&"name_thread")
                    || chains.iter().any(|chain| chain.starts_with(&names)))
        };
        println!("{version}: {}", recorded.stats["incomplete"]);
        let recorded = recorded.with_count_tolerance(0.2);
        recorded.assert_hot(1.0, |outline| {
            is_true(outline) || outline.first().is_some_and(|root| root.starts_with("[incomplete"))
        });
        assert!(recorded.stats["incomplete"]["too-deep"].is_null(), "{}", recorded.stats);
        // These publish a cframe before they fill it, and this program spends 1 to 2% in between.
        let has_cframes = ["3.10", "3.11", "3.12"].contains(&version);
        recorded.assert_hot(if has_cframes { 0.97 } else { 0.99 }, is_true);
    }
}

#[test]
fn names_of_every_width() {
    for version in ["3.11", "3.12", "3.14t"] {
        let recorded = record(&python!(version), "names.py");
        let is_cleaned = |name: &str| {
            name.starts_with('a') && name.ends_with('\u{fffd}') && name.chars().count() == 5
        };
        recorded.assert_hot(0.99, |outline| matches!(outline, ["<module>", "run", "café", "Größe.測定", "𠀀𠀁", odd, "checksum"] if is_cleaned(odd)));
    }
}

#[test]
fn a_name_that_cannot_be_read_costs_only_its_own_frame_the_name() {
    for version in ["3.11", "3.14"] {
        record(&python!(version), "unreadable_name.py").assert_hot_stack(&[
            "<module>",
            "run",
            "[unknown]",
            "work",
            "checksum",
        ]);
    }
}

#[test]
fn a_new_code_object_never_takes_the_name_or_line_of_an_earlier_one_at_its_address() {
    for version in VERSIONS {
        let recorded = record(&python!(version), "code_churn.py");
        let mut checked = 0;
        for stack in recorded.hot() {
            let Some(native) = stack.frames.iter().find_map(|frame| frame.strip_prefix("brief_"))
            else {
                continue;
            };
            let truth =
                format!("made_{} (<made_{}>:{})", &native[0..1], &native[2..3], &native[4..5]);
            assert_eq!(
                stack.frames.iter().find(|frame| frame.starts_with("made_")),
                Some(&truth),
                "{version}"
            );
            checked += stack.count;
        }
        assert!(checked as f64 > recorded.expected_samples / 2.0, "{version}: {checked}");
    }
}

#[test]
fn a_subinterpreters_frames_stand_under_those_that_entered_it() {
    for version in ["3.13", "3.15"] {
        record(&python!(version), "subinterpreter.py")
            .assert_hot_stack(&["<module>", "host", "<module>", "run", "crunch"]);
    }
}

#[test]
fn each_sample_is_under_the_greenlet_that_runs() {
    for version in BORDERS {
        let python = require!(python!(version).with_packages("greenlet", &["greenlet"]));
        record(&python, "greenlets.py").assert_hot_stacks(&[
            &["[greenlet]", "left", "checksum"],
            &["[greenlet]", "right", "with_alloca", "allocating", "checksum"],
            &["<module>", "run", "work", "checksum"],
        ]);
    }
}

#[test]
fn a_thread_has_the_name_that_python_gave_it_and_a_whole_stack() {
    for version in VERSIONS {
        let recorded = record(&python!(version), "named_thread.py").listing(&["run ("]);
        recorded.assert_hot(0.98, |outline| {
            outline.len() == 5
                && outline[0].contains("_bootstrap")
                && outline[3..] == ["work", "checksum"]
        });
        assert!(
            recorded.hot().any(|stack| stack.thread.contains("hot pursuit of a long name")),
            "{version}"
        );
    }
}
