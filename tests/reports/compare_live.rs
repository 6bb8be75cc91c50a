//! `compare` and `report` on real interpreters, with the sampler and perf both running.

use std::fs;

use serde_json::Value;
use unwinder_testkit::cgroup::Cgroup;
use unwinder_testkit::command::on_path;
use unwinder_testkit::{assert_alone, checkout, pythons, skip};

use crate::page::Page;
use crate::scratch::{Scratch, assert_mentions, root};

/// A folder with the workloads, and the words that start this Python with little start-up.
fn prepare(version: &str) -> Option<(Scratch, String)> {
    skip::required(root().and_then(|()| on_path("perf")))?;
    let python = skip::required(pythons::get(version))?;
    let scratch = Scratch::with(&[]);
    for workload in fs::read_dir(checkout("tests/reports/workloads")).unwrap().flatten() {
        let name = workload.file_name().into_string().unwrap();
        if workload.path().is_file() {
            scratch.write(&name, fs::read(workload.path()).unwrap());
        }
    }
    Some((scratch, format!("{} -I -S", python.words().join(" "))))
}

/// Returns the arguments with which Python spends this long in shallow.c.
fn shallow(scratch: &Scratch, python: &str, flags: &str, milliseconds: u32) -> String {
    let headers = format!("$({python} -c 'import sysconfig as s; print(s.get_path(\"include\"))')");
    scratch.run(&format!("cc -O2 -shared -fPIC {flags} -I {headers} shallow.c -o shallow.so"));
    format!("-c 'import sys; sys.path[0] = \".\"; import shallow; shallow.work({milliseconds})'")
}

fn figure(report: &Value, pointer: &str) -> f64 {
    report
        .pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {pointer} in {report:#}"))
}

#[track_caller]
fn assert_agree(report: &Value) {
    assert_alone!(
        figure(report, "/agreement") >= 0.97 && figure(report, "/caller_agreement") >= 0.95,
        "{report:#}"
    );
    let ratio = figure(report, "/unwinder/samples") / figure(report, "/perf/samples");
    assert_alone!((0.9..1.1).contains(&ratio), "{report:#}");
    for tool in ["unwinder", "perf"] {
        assert_alone!(figure(report, &format!("/{tool}/complete_share")) > 0.95, "{report:#}");
        assert!(figure(report, &format!("/{tool}/bytes_written")) > 0.0);
        assert!(figure(report, &format!("/{tool}/cpu_seconds")) > 0.0);
    }
}

#[test]
fn on_shallow_native_work_we_agree_with_perf_by_dwarf() {
    let Some((scratch, python)) = prepare("3.13") else { return };
    let work = shallow(&scratch, &python, "-fomit-frame-pointer", 4000);
    let report = scratch.json(&format!("unwinder compare --json -- {python} -X perf_jit {work}"));
    assert_eq!(report["call_graph"], "dwarf");
    assert_agree(&report);
}

#[test]
fn on_shallow_native_work_we_agree_with_perf_by_frame_pointer() {
    let Some((scratch, python)) = prepare("3.15") else { return };
    // Without optimisation, even a leaf has a frame.
    let work = shallow(&scratch, &python, "-O0 -fno-omit-frame-pointer", 4000);
    let report = scratch.json(&format!("unwinder compare --json -- {python} -X perf {work}"));
    assert_eq!(report["call_graph"], "fp");
    assert_agree(&report);
}

#[test]
fn on_different_work_the_agreement_is_low_and_perf_data_reads_in_any_wrapping() {
    let Some((scratch, python)) = prepare("3.15") else { return };
    let work = shallow(&scratch, &python, "", 400);
    scratch.run(&format!("unwinder record -o ours.pb.gz -- {python} nested.py outer"));
    scratch.run(&format!("perf record -qNg -e cpu-clock -F 997 -o perf.data -- {python} {work}"));
    let report = scratch.json("unwinder compare ours.pb.gz perf.data --json");
    assert!(figure(&report, "/agreement") < 0.2, "{report:#}");

    let folded = scratch.run("unwinder report perf.data -o -");
    assert_mentions(&folded, &["halve (shallow.so) "]);
    assert_eq!(scratch.run("gzip < perf.data | unwinder report - -o -"), folded);
    assert_eq!(scratch.run("perf script --header | unwinder report - -o -"), folded);
    scratch
        .assert_refused("head -c 9000 perf.data > cut; unwinder report cut", &["cut", "byte 9000"]);
    scratch.assert_refused("PATH=/none unwinder report perf.data", &["perf.data", "linux-perf"]);
}

/// Runs the scenarios of CPython's own perf tests: nested calls, a fork, and activation at run time.
fn assert_perfs_python_functions_are_ours(version: &str, backend: &str, call_graph: &str) {
    let Some((scratch, python)) = prepare(version) else { return };
    for (arguments, functions) in [
        (format!("-X {backend} nested.py outer"), "outer inner spin"),
        (format!("-X {backend} nested.py forked"), "in_child outer inner spin"),
        (format!("nested.py activated {backend}"), "while_active outer inner spin"),
    ] {
        let line = format!(
            "unwinder compare --json -o both.svg --call-graph {call_graph} -- {python} {arguments}"
        );
        let report = scratch.json(&line);
        assert_alone!(figure(&report, "/perf/with_python") > 150.0, "{arguments}: {report:#}");
        // The tools' clocks tick apart, so one may catch a moment of start-up that the other misses.
        for mismatch in report["python_mismatches"].as_array().unwrap() {
            let leaf = mismatch["stack"].as_array().unwrap().last().unwrap();
            assert!(!leaf.as_str().unwrap().contains("nested.py"), "{arguments}: {mismatch}");
        }
        assert_alone!(figure(&report, "/python_agreement") > 0.9, "{arguments}: {report:#}");
        let picture = scratch.read("both.svg");
        for function in functions.split(' ') {
            assert!(
                picture.matches(&format!("<title>{function} (")).count() >= 2,
                "{arguments}: {function}"
            );
        }
    }
}

#[test]
fn perfs_python_functions_are_ours_with_frame_pointers() {
    assert_perfs_python_functions_are_ours("3.15", "perf", "fp");
}

#[test]
fn perfs_python_functions_are_ours_without_frame_pointers() {
    assert_perfs_python_functions_are_ours("3.13", "perf_jit", "dwarf");
}

#[test]
fn perfs_python_functions_are_ours_when_free_threaded() {
    assert_perfs_python_functions_are_ours("3.14t", "perf_jit", "dwarf");
}

#[test]
fn where_perf_falls_short_the_cause_is_named() {
    let Some((scratch, python)) = prepare("3.13") else { return };
    for (call_graph, cause) in [("dwarf", "stack-copy"), ("fp", "no-frame-pointer")] {
        let report = scratch.json(&format!(
            "unwinder compare --json --call-graph {call_graph} -- {python} deep.py"
        ));
        assert_alone!(figure(&report, "/unwinder/complete_share") > 0.95, "{report:#}");
        assert!(figure(&report, "/perf/complete_share") < 0.2, "{report:#}");
        assert_eq!(report["findings"][0]["cause"], cause);
        assert_mentions(&report["findings"].to_string(), &["no-trampoline"]);
    }
}

#[test]
fn a_trampoline_that_perf_cannot_unwind_is_named_and_a_time_limit_ends_the_command() {
    let Some((scratch, python)) = prepare("3.13") else { return };
    let line = format!(
        "unwinder compare --json -d 1 --call-graph dwarf -- {python} -X perf -c 'while 1: pass'"
    );
    let report = scratch.json(&format!("{line}; test $? = 143"));
    assert_eq!(report["findings"][0]["cause"], "no-unwind-table", "{report:#}");
}

#[test]
fn none_of_perfs_files_stay_and_the_commands_status_is_ours() {
    let Some((scratch, python)) = prepare("3.13") else { return };
    let program = "import os, sys; print(os.getpid()); sum(range(10**7)); sys.exit(3)";
    let line = format!(
        "HOME=$PWD/empty TMPDIR=$PWD/empty unwinder compare -- {python} -X perf_jit -c '{program}'"
    );
    let said = scratch.run(&format!("mkdir empty; {line}; test $? = 3"));
    assert_mentions(&said, &["Agreement", "CPU used"]);
    let pid = said.lines().next().unwrap();
    assert_eq!(
        scratch.run(&format!("ls -A empty; shopt -s nullglob; echo /tmp/jit*-{pid}[-.]*")),
        "\n"
    );
}

#[test]
fn a_cgroup_is_compared_without_its_neighbours() {
    let Some((scratch, python)) = prepare("3.15") else { return };
    let Some(cgroup) = skip::required(Cgroup::new()) else { return };
    let folder = cgroup.folder.display();
    let report = scratch.json(&format!(
        "spin() {{ exec {python} -X perf -c \"def $1():\n print(flush=True)\n while True: pass\n$1()\"; }}
        exec 3< <(spin inside); inside=$!; exec 4< <(spin outside); outside=$!
        trap 'kill $inside $outside; rm /tmp/perf-{{$inside,$outside}}.map' EXIT
        echo $inside > {folder}/cgroup.procs; read <&3; read <&4
        unwinder compare --cgroup {folder} -d 1 --call-graph fp --json -o both.svg"
    ));
    assert_eq!(report["python_agreement"], 1.0, "{report:#}");
    let picture = scratch.read("both.svg");
    assert_eq!(
        ["inside (", "outside ("].map(|it| picture.matches(&format!("<title>{it}")).count()),
        [2, 0]
    );
    let ratio = figure(&report, "/unwinder/samples") / figure(&report, "/perf/samples");
    assert_alone!((0.9..1.1).contains(&ratio), "{report:#}");
}

#[test]
fn a_running_process_is_compared_for_a_time_and_keeps_its_perf_map() {
    let Some((scratch, python)) = prepare("3.15") else { return };
    let report = scratch.json(&format!(
        "coproc {{ exec {python} -X perf -c 'print(flush=True)\nwhile True: pass'; }}
        pid=$COPROC_PID; trap 'kill $pid' EXIT; read <&${{COPROC[0]}}
        unwinder compare -p $pid -d 1 --json && rm /tmp/perf-$pid.map"
    ));
    assert_eq!(report["call_graph"], "fp");
    assert!(
        figure(&report, "/agreement") > 0.9 && figure(&report, "/python_agreement") == 1.0,
        "{report:#}"
    );
}

#[test]
fn a_missing_failing_or_old_perf_is_named() {
    let Some((scratch, _)) = prepare("3.13") else { return };
    let compare = "PATH=$PWD unwinder compare -- /bin/touch ran 2>&1; test $? = 125";
    assert_mentions(&scratch.run(compare), &["perf is not on PATH", "linux-perf"]);
    scratch.write(
        "perf",
        "#!/bin/sh\n[ $1 = version ] && echo perf version 5.15.0 && exit\necho no way >&2; exit 1",
    );
    let said = scratch.run(&format!("chmod +x perf; {compare}"));
    assert_mentions(&said, &["5.15.0 is too old", "`perf record` failed: no way"]);
    assert!(!scratch.path("ran").exists());
}

#[test]
fn the_page_splits_each_line_of_a_recording_and_holds_only_sampled_source() {
    let Some((scratch, python)) = prepare("3.14") else { return };
    scratch.run(&format!("unwinder record -o saved.pb.gz -- {python} lines.py; rm lines.py"));
    scratch.run("unwinder report saved.pb.gz --no-source -o bare.html");
    assert!(!scratch.read("bare.html").contains("number * number"));
    let Some(mut page) = Page::of(scratch, "unwinder report saved.pb.gz -o page.html") else {
        return;
    };
    assert!(!page.scratch.read("page.html").contains("unsampled source"));
    assert_mentions(&page.browser.text("#facts"), &["3.14", "bin/python3.14", "997 Hz"]);
    for (code, part) in [
        ("number * number", "interpreter"),
        ("</script> stays text", "native"),
        ("os.read", "kernel"),
    ] {
        let widest = page.browser.eval(&format!(
            "[...document.querySelectorAll('#source tr')].find((row) => row.innerText.includes('{code}'))
                .querySelector('.split').title.split('\\n')
                .sort((a, b) => b.match(/(\\d+) sample/)[1] - a.match(/(\\d+) sample/)[1])[0]"
        ));
        assert!(widest.as_str().unwrap().starts_with(part), "{code}: {widest}");
    }
}
