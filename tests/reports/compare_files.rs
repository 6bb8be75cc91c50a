//! `compare` on saved files, whose figures can be worked out by hand.

use serde_json::{Value, json};

use crate::page::Page;
use crate::scratch::{PERF_TEXT, Scratch, assert_mentions};

fn compare(ours: &str, perf: &str) -> Value {
    Scratch::with(&[("ours", ours), ("perf", perf)]).json("unwinder compare ours perf --json")
}

fn causes(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|it| it["cause"].as_str().unwrap()).collect()
}

#[test]
fn agreement_is_one_less_half_the_difference_of_shares() {
    let report = compare(
        "_start (app);f (app) 75\n_start (app);g (app) 25\n",
        "app;_start;f 100\napp;_start;h 100\n",
    );
    assert_eq!((&report["agreement"], &report["caller_agreement"]), (&json!(0.5), &json!(0.5)));
    assert_eq!(
        (&report["unwinder"]["samples"], &report["perf"]["samples"]),
        (&json!(100), &json!(200))
    );
    assert_eq!(report["differences"][0]["function"], "h");
}

#[test]
fn the_same_leaves_under_other_callers_lower_only_the_caller_agreement() {
    let report = compare("_start;a;f 10\n", "_start;b;f 10\n");
    assert_eq!((&report["agreement"], &report["caller_agreement"]), (&json!(1.0), &json!(0.0)));
}

#[test]
fn incomplete_stacks_do_not_count_against_the_caller_agreement() {
    let report = compare("_start;a;f 10\n", "_start;a;f 4\n[unknown];f 6\n");
    assert_eq!(
        (&report["caller_agreement"], &report["perf"]["complete"]),
        (&json!(1.0), &json!(4))
    );
    assert_eq!(causes(&report), ["stack-copy-or-no-frame-pointer"]);
}

#[test]
fn spellings_of_the_same_code_agree() {
    let ours = "_start (app);ns::f(int) const (app);tiny (app)_[i] 1\n_start (app);0x10 (libz.so.1) 1\n\
                _start (app);0x20 (libz.so.1) 1\n_start (app);work (app) 1\n";
    let report =
        compare(ours, "_start;ns::f 1\n_start;[libz.so.1.3] 2\n_start;work.part.0.cold 1\n");
    assert_eq!(report["agreement"], 1.0);
}

#[test]
fn two_symbols_of_one_address_are_one_function() {
    let sample = |leaf| format!("app 1 1.0: 1 cpu-clock:\n\t{leaf} (/lib/libc.so.6)\n");
    let ours = sample("9010 malloc+0x10");
    assert_eq!(compare(&ours, &sample("9020 __libc_malloc+0x20"))["agreement"], 1.0);
    assert_eq!(compare(&ours, &sample("9920 __libc_free+0x20"))["agreement"], 0.0);
}

#[test]
fn python_functions_must_be_ours_in_the_same_order() {
    let ours = "a (/x.py:1);b (/x.py:2);c (/x.py:3);spin (app) 1\n";
    let report = compare(ours, "py::a:/x.py;py::c:/x.py;spin 3\npy::c:/x.py;py::a:/x.py;spin 1\n");
    assert_eq!(report["python_agreement"], 0.75);
    let mismatch = json!({"stack": ["c (/x.py)", "a (/x.py)"], "samples": 1});
    assert_eq!(report["python_mismatches"], json!([mismatch]));
}

#[test]
fn a_missing_trampoline_and_a_view_that_hides_frames_are_pointed_out() {
    let report = compare("f (/x.py:1) 5\n", "_start;_PyEval_EvalFrameDefault 5\n");
    assert_eq!(causes(&report), ["no-trampoline", "hidden-frames"]);
}

#[test]
fn the_table_and_the_graphs_show_both_tools() {
    let scratch = Scratch::with(&[("ours", "_start (app);mine (app) 8\n"), ("perf", PERF_TEXT)]);
    let line = "unwinder compare ours perf -o page.html -o both.svg -o figures.json > table";
    let Some(mut page) = Page::of(scratch, line) else { return };
    assert_mentions(
        &page.scratch.read("table"),
        &["0.000", "90.0%", "10.0% of perf's stacks end in libblas.so.3"],
    );
    assert_mentions(
        &page.scratch.read("both.svg"),
        &["[process: unwinder] (8 ", "[process: perf] (10 "],
    );
    assert_mentions(&page.scratch.read("figures.json"), &["caller_agreement"]);
    assert_mentions(&page.tooltip(1, 0.5, 2), &["mine", "unwinder: 100.0%", "perf: 0%"]);
    assert_mentions(&page.tooltip(2, 0.3, 2), &["deflate", "perf: 60.0%"]);
}
