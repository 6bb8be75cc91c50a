//! Code that is made at run time: executors, trampolines, and other programs' own.

use crate::session::{Session, record, workload};

#[test]
fn executors_that_are_freed_and_replaced() {
    for version in ["3.13", "3.14", "3.15"] {
        let recorded = Session::new()
            .env("PYTHON_JIT", "1")
            .launch(&workload(&python!(version), "jit_churn.py"));
        assert!(recorded.hot_share("[jit]") > 0.5, "{version}");
        let truths: [&[&str]; 2] =
            [&["<module>", "run", "work", "crunch"], &["<module>", "run", "work"]];
        recorded.hiding("[jit]").assert_hot(0.99, |outline| truths.contains(&outline));
    }
}

#[test]
fn trampolines_that_are_turned_on_and_off_and_forked_under() {
    let t = "[trampoline]";
    for (version, backend) in
        [("3.12", "perf"), ("3.13", "perf_jit"), ("3.15", "perf"), ("3.15", "perf_jit")]
    {
        record(&python!(version), &format!("trampoline_switch.py {backend}")).assert_hot_stacks(&[
            &["<module>", t, "forking", t, "run", t, "work", "checksum"],
            &["<module>", "later", "run", "work", "checksum"],
        ]);
    }
}

#[test]
fn trampolines_from_the_environment_in_a_process_that_is_already_running() {
    let truth = crate::builds::with_trampolines(&[
        "<module>",
        "run",
        "main",
        "sort_rows",
        "compare",
        "checksum",
    ]);
    for (variable, method) in [
        ("PYTHONPERFSUPPORT", "trampoline_template"),
        ("PYTHON_PERF_JIT_SUPPORT", "trampoline_jitdump"),
    ] {
        let recorded = Session::new()
            .env(variable, "1")
            .attach(&workload(&python!("3.14"), "callback.py --wait"));
        recorded.assert_hot_stack(&truth);
        recorded.assert_kernel_used(method);
    }
}

#[test]
fn a_jitdump_that_is_still_empty_leaves_the_template() {
    let python = python!("3.13");
    let mut command = workload(&python, "-S -X perf_jit pure.py");
    // Nothing can be written to it.
    command.splice(..0, ["prlimit".to_owned(), "--fsize=0".to_owned()]);
    command.splice(..0, crate::session::words("env --ignore-signal=XFSZ"));
    let recorded = Session::new().launch(&command);
    recorded
        .assert_hot_stack(&crate::builds::with_trampolines(&["<module>", "run", "rank", "crunch"]));
    assert_eq!(recorded.stat("/steps/trampoline_jitdump"), 0);
}

#[test]
fn other_generated_code_is_crossed_and_named() {
    let derived = if cfg!(target_arch = "aarch64") { "prologue" } else { "frame_pointer" };
    let ways = [
        ("unnamed", "[anon]", derived),
        ("perf-map", "mapped", derived),
        ("jitdump", "dumped", "dwarf"),
    ];
    for (version, (how, name, method)) in
        ["3.12", "3.14", "3.15"].into_iter().flat_map(|version| ways.map(|way| (version, way)))
    {
        let recorded = Session::new()
            .env("PYTHON_JIT", "1")
            .launch(&workload(&python!(version), &format!("generated_code.py {how}")));
        recorded.assert_hot_stack(&["<module>", "run", "work", name, "checksum"]);
        recorded.assert_kernel_used(method);
    }
}

#[test]
fn a_perf_map_that_is_a_fifo_or_another_users_or_out_of_the_targets_reach_is_not_read() {
    for how in ["fifo", "foreign", "symlink"] {
        record(&python!("3.13"), &format!("generated_code.py {how}"))
            .assert_hot_stack(&["<module>", "run", "work", "[anon]", "checksum"]);
    }
}

/// conda-forge builds no JIT for aarch64, and signs no trampoline. Later releases of Debian do both.
#[test]
#[cfg(target_arch = "aarch64")]
fn debians_trampolines_and_jit_on_aarch64() {
    let python = python!("debian");
    require!(python.print("sys._jit.is_available() or sys.exit('it has no JIT')"));
    let truth = ["<module>", "run", "rank", "crunch"];
    for backend in ["perf", "perf_jit"] {
        record(&python, &format!("-X {backend} pure.py"))
            .assert_hot_stack(&crate::builds::with_trampolines(&truth));
    }
    let with_jit = |line| Session::new().env("PYTHON_JIT", "1").launch(&workload(&python, line));
    let steady = with_jit("pure.py");
    assert!(steady.hot_share("[anon]") > 0.8);
    steady.assert_kernel_used("prologue");
    steady.hiding("[anon]").assert_hot_stack(&truth);
    let churn = with_jit("jit_churn.py");
    assert!(churn.hot_share("[anon]") > 0.3);
    let truth = ["<module>", "run", "work", "crunch"];
    churn.hiding("[anon]").assert_hot(0.99, |outline| outline == truth || outline == &truth[..3]);
}
