//! Targets whose files the host cannot find by name.

use unwinder_testkit::pythons::Python;
use unwinder_testkit::{checkout, native};

use crate::session::{Session, words, workload};

const CALLBACK: [&str; 6] = ["<module>", "run", "main", "sort_rows", "compare", "checksum"];

/// Runs `line` as pid 1 of new namespaces, in a root of its own whose /opt/python and /opt/native
/// are overlays.
fn in_container(python: &Python, namespaces: &str, line: &str) -> Vec<String> {
    let (prefix, native) = (python.print("sys.base_prefix").unwrap(), native::libraries().unwrap());
    let script = format!(
        "set -e; mkdir -p root empty; mount -t tmpfs none root; cd root
         mkdir -p usr proc dev tmp app opt/python opt/native
         for link in bin lib lib64; do ln -s usr/$link $link; done
         mount --rbind /usr usr; mount --rbind /dev dev; mount --bind {} app; mount -t proc none proc
         mount -t overlay none -o lowerdir={prefix}:../empty opt/python
         mount -t overlay none -o lowerdir={}:../empty opt/native
         NATIVE=/opt/native exec chroot . /opt/python/bin/python3 /app/{line}",
        checkout("tests/workloads").display(),
        native.display(),
    );
    [words(&format!("unshare --fork --pid --mount {namespaces} sh -c")), vec![script]].concat()
}

#[test]
fn a_target_in_its_own_namespaces_on_overlayfs() {
    for namespaces in ["", "--user --map-root-user"] {
        let python = python!("3.13");
        Session::new()
            .launch(&in_container(&python, namespaces, "callback.py"))
            .assert_hot_stack(&CALLBACK);
        Session::new()
            .attach(&in_container(&python, namespaces, "callback.py --wait"))
            .assert_hot_stack(&CALLBACK);
    }
}

#[test]
fn a_perf_map_is_found_under_the_targets_own_root_and_pid() {
    let recorded =
        Session::new().launch(&in_container(&python!("3.13"), "", "generated_code.py perf-map"));
    recorded.assert_hot_stack(&["<module>", "run", "work", "mapped", "checksum"]);
}

#[test]
fn two_different_interpreters_at_one_path() {
    let session = Session::new();
    let first = session.start(&in_container(&python!("3.11"), "", "callback.py --wait"));
    let second = session.start(&in_container(&python!("3.14"), "", "pure.py --wait"));
    let profiler = session.watch(&format!("-p {} -p {}", first.child.0.id(), second.child.0.id()));
    let stdout = first.run_to_end() + &second.run_to_end();
    session
        .collect(profiler, &stdout)
        .assert_hot_stacks(&[&CALLBACK, &["<module>", "run", "rank", "crunch"]]);
}

#[test]
fn the_profiler_in_a_pid_namespace_reports_the_pids_that_it_sees() {
    let mut session = Session::new();
    session.wrapper = words("unshare --pid --fork --mount-proc");
    let recorded = session.launch(&workload(&python!("3.13"), "callback.py"));
    recorded.assert_hot_stack(&CALLBACK);
    assert!(recorded.pids().iter().all(|pid| (2..10).contains(pid)), "{:?}", recorded.pids());
}

#[test]
fn a_library_that_was_deleted_or_replaced_or_never_had_a_path() {
    for how in ["deleted", "replaced", "memfd"] {
        let recorded = Session::new()
            .attach(&workload(&python!("3.13"), &format!("vanishing_library.py {how}")));
        recorded.assert_hot_stack(&["<module>", "run", "work", "first_outer", "first_inner"]);
    }
}

#[test]
fn an_interpreter_that_was_deleted() {
    let (session, python) = (Session::new(), python!("3.14-stripped"));
    let mut command = workload(&python, "pure.py --wait");
    let copy = session.path("python").display().to_string();
    unwinder_testkit::command::output(session.command(&words("cp")).arg(&command[2]).arg(&copy))
        .unwrap();
    command[2] = copy.clone();
    let target = session.start(&command);
    std::fs::remove_file(copy).unwrap();
    let profiler = session.watch(&format!("-p {}", target.child.0.id()));
    let stdout = target.run_to_end();
    session.collect(profiler, &stdout).assert_hot_stack(&["<module>", "run", "rank", "crunch"]);
}
