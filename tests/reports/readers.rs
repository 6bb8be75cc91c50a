//! Our files in other projects' readers.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use unwinder_testkit::browser::Browser;
use unwinder_testkit::command::output;
use unwinder_testkit::{cache, packages, skip};

use crate::scratch::{FOLDED, PERF_TEXT, Scratch, assert_mentions};

/// `go tool pprof`, built once.
fn pprof() -> Result<PathBuf> {
    let go = packages::conda("go", &["go-nocgo"])?.join("bin/go");
    let folder = cache::provide("pprof", "cmd/pprof", |folder| {
        let build_cache = tempfile::tempdir()?;
        let mut build = Command::new(go);
        build
            .env("GOCACHE", build_cache.path())
            .env("GOTOOLCHAIN", "local")
            .env("CGO_ENABLED", "0");
        output(build.args(["build", "-o"]).arg(folder.join("pprof")).arg("cmd/pprof")).map(drop)
    })?;
    Ok(folder.join("pprof"))
}

fn speedscope() -> Result<PathBuf> {
    let modules = packages::npm("speedscope", &["speedscope@1.25.0"])?;
    Ok(modules.join("speedscope/dist/release/index.html"))
}

/// The words that run the Firefox Profiler's own engine from a shell, without its symbol server.
fn firefox_profiler() -> Result<String> {
    let node = packages::conda("tools/node", &["nodejs=24"])?.join("bin/node");
    let modules = packages::npm("tools/firefox", &["@firefox-devtools/profiler-cli@0.10.0"])?;
    let settings = "PROFILER_CLI_SESSION_DIR=$PWD/sessions PROFILER_CLI_NO_SYMBOLICATE=1";
    Ok(format!("{settings} {} {}/.bin/profiler-cli", node.display(), modules.display()))
}

fn squeezed(text: &str) -> String {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

#[test]
fn go_tool_pprof_shows_the_view_with_lines_mappings_and_labels() {
    let Some(pprof) = skip::required(pprof()) else { return };
    let scratch = Scratch::with(&[("folded", FOLDED), ("perf", PERF_TEXT)]);
    scratch.run("unwinder report folded -o a.pb.gz && unwinder report perf -o b.pb.gz");
    let show = |options: &str| squeezed(&scratch.run(&format!("{} {options}", pprof.display())));

    let top = show("-top -lines a.pb.gz");
    assert_mentions(
        &top,
        &["500 50.00% deflate", "300 30.00% Item.price /app/items.py:5", "<module>"],
    );
    assert!(!top.contains("_PyEval_EvalFrameDefault"), "{top}");
    assert_mentions(&show("-top b.pb.gz"), &["Type: cpu", "6ms 60.00% fill_window (inline)"]);
    assert_mentions(
        &show("-raw b.pb.gz"),
        &["/usr/lib/libz.so.1", "[kernel.kallsyms]", "[python]"],
    );
    assert_mentions(&show("-tags b.pb.gz"), &["(30.00%): io pool 2"]);
}

#[test]
fn what_go_tool_pprof_writes_is_read_with_its_kinds() {
    let Some(pprof) = skip::required(pprof()) else { return };
    let scratch = Scratch::with(&[("in", FOLDED)]);
    scratch.run("unwinder report in --frames all -o ours.pb.gz");
    scratch.run(&format!("{} -proto -output theirs.pb.gz ours.pb.gz", pprof.display()));
    for view in ["all", "mixed"] {
        let report = |file| scratch.run(&format!("unwinder report {file} --frames {view} -o -"));
        assert_eq!(report("theirs.pb.gz"), report("in"));
    }
}

#[test]
fn speedscope_opens_our_file_and_adds_up_the_same_times() {
    let Some(application) = skip::required(speedscope()) else { return };
    let Some(mut browser) = skip::required(Browser::start()) else { return };
    let scratch = Scratch::with(&[("in", PERF_TEXT)]);
    scratch.run("unwinder report in -o a.speedscope.json");
    browser.open(&format!("file://{}", application.display()));
    browser.wait_until("document.querySelector('input[type=file]')");
    let input = browser.call(
        "Runtime.evaluate",
        json!({"expression": "document.querySelector('input[type=file]')"}),
    );
    let file = json!({"objectId": input["result"]["objectId"], "files": [scratch.path("a.speedscope.json")]});
    browser.call("DOM.setFileInputFiles", file);
    browser.wait_until("document.body.innerText.includes('Sandwich')");
    browser.press("3");
    browser.wait_until("document.body.innerText.includes('deflate_slow')");
    assert_mentions(
        &browser.text("body"),
        &["python 400", "(1/3)", "6.00ms (100%)", "fill_window"],
    );
}

#[test]
fn the_firefox_profiler_opens_our_file_and_finds_the_same_stacks() {
    let Some(profiler) = skip::required(firefox_profiler()) else { return };
    let shown = Scratch::with(&[("in", PERF_TEXT)]).run(&format!(
        "set -e; ask() {{ {profiler} \"$@\"; }}; trap 'ask stop --all' EXIT
        unwinder report in -o a.firefox.json; ask load a.firefox.json
        ask profile info; ask thread select t-0; ask thread samples"
    ));
    assert_mentions(
        &squeezed(&shown),
        &[
            "3 threads across 2 processes",
            "io pool 2 [tid 401]",
            "Heaviest stack (6.0 samples, 4 frames):\n1. main (/app/my shop.py) - total: 6",
            "3. deflate_slow (libz.so.1) - total: 6",
        ],
    );
}

#[test]
fn the_firefox_file_has_threads_times_and_categories() {
    let file = Scratch::with(&[("in", PERF_TEXT)]).json("unwinder report in -f firefox -o -");
    assert_eq!(file["meta"]["preprocessedProfileVersion"], 55);
    assert_eq!(file["meta"]["interval"], 1.0);
    let thread = file["threads"].as_array().unwrap().iter().find(|it| it["tid"] == "400").unwrap();
    let delays: Vec<f64> = serde_json::from_value(thread["samples"]["timeDeltas"].clone()).unwrap();
    assert_eq!(
        Vec::from_iter(delays.iter().map(|it| it.round())),
        [0.0, 100.0, 100.0, 100.0, 100.0, 100.0]
    );

    let at = |column: &Value, row: &Value| column[row.as_u64().unwrap() as usize].clone();
    let (mut stack, mut leaf_first) = (thread["samples"]["stack"][0].clone(), Vec::new());
    while !stack.is_null() {
        let frame = at(&thread["stackTable"]["frame"], &stack);
        let name = at(&thread["funcTable"]["name"], &at(&thread["frameTable"]["func"], &frame));
        let category =
            at(&file["meta"]["categories"], &at(&thread["frameTable"]["category"], &frame));
        leaf_first.push(json!([at(&thread["stringArray"], &name), category["name"]]));
        stack = at(&thread["stackTable"]["prefix"], &stack);
    }
    assert_eq!(
        leaf_first[2..],
        [json!(["deflate (libz.so.1)", "Native"]), json!(["main (/app/my shop.py)", "Python"])]
    );
}
