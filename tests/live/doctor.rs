use std::process::Command;

use unwinder_testkit::skip;

use crate::workload::{POWERLESS, Workload, outcome, unwinder};

/// The report with single spaces.
fn doctor(wrapper: &str, arguments: &str) -> (i32, String) {
    let (status, text, _) = outcome(unwinder(wrapper, arguments));
    (status, text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn assert_report((status, text): (i32, String), wanted: i32, parts: &[&str]) {
    assert!(status == wanted && parts.iter().all(|part| text.contains(part)), "{parts:?}:\n{text}");
}

#[test]
fn the_status_says_whether_recording_works() {
    let works = ["ok trial recorded itself", "Recording works"];
    assert_report(doctor("", "doctor"), 0, &works);
    let lacking = doctor(&format!("{POWERLESS},+bpf"), "doctor");
    assert_report(lacking, 1, &["FAIL capabilities lacks CAP_PERFMON,", "FAIL trial", "fix: run"]);
    let Some(()) = skip::unless_perfmon_is_enough() else { return };
    let least = doctor(&format!("{POWERLESS},+bpf,+perfmon"), "doctor");
    assert_report(least, 0, &[works[0], "warn processes", "CAP_SYS_PTRACE"]);
}

#[test]
fn a_missing_perf_is_only_a_warning() {
    assert_report(doctor("env PATH=/nowhere", "doctor"), 0, &["warn perf", "install it"]);
}

#[test]
fn each_build_is_explained() {
    let cases: [(&str, &str, &[&str]); 7] = [
        ("3.8", "", &["CPython 3.8,", "warn Python names", "JIT not in", "trampoline off"]),
        ("3.12", "-Xperf", &["trampoline on (-X perf)", "pointers omitted", "BOLT no"]),
        ("3.13", "PYTHON_JIT", &["warn JIT asked for", "trampoline off"]),
        ("3.14t", "-Xperf_jit", &["free-threaded", "JIT not in", "trampoline on (-X perf_jit)"]),
        ("3.14-bolt-stripped", "", &["by BOLT", "JIT built in", "addresses: python"]),
        ("3.14-shared", "", &["libpython3.14", "pointers omitted"]),
        ("3.15", "", &["CPython 3.15.", "pointers kept", "JIT built in"]),
    ];
    for (version, setting, parts) in cases {
        let change = |command: &mut Command| match setting {
            "" => {}
            "PYTHON_JIT" => _ = command.env(setting, "1"),
            option => _ = command.arg(option),
        };
        let Some(workload) = Workload::with(version, "deadlock.py", change) else { continue };
        assert_report(doctor("", &format!("doctor -p {}", workload.pid())), 0, parts);
    }
}

#[test]
fn a_process_that_is_no_python_or_unreadable_or_absent_is_named() {
    let this_test = format!("doctor -p {}", std::process::id());
    assert_report(doctor("", &this_test), 0, &["warn python no CPython is loaded"]);
    assert_report(doctor(&format!("{POWERLESS},+bpf,+perfmon"), &this_test), 1, &["FAIL access"]);
    let (status, _, errors) = outcome(unwinder("", "doctor -p 2147483647"));
    assert!(status == 1 && errors.contains("there is no process"), "{errors}");
}
