use std::os::unix::fs::OpenOptionsExt;

use serde_json::Value;
use unwinder_testkit::pythons::VERSIONS;

use crate::workload::{POWERLESS, Workload, eventually, marked, outcome, signal, unwinder};

fn dump_under(wrapper: &str, workload: &Workload) -> Vec<Value> {
    let command = unwinder(wrapper, &format!("dump -p {} --json", workload.pid()));
    let (status, json, errors) = outcome(command);
    assert_eq!((status, &*errors), (0, ""));
    assert!(!json.contains(|it: char| it.is_control() && it != '\n'));
    assert!(workload.status("TracerPid:").iter().all(|tracer| tracer == "0"));
    list(&serde_json::from_str::<Value>(&json).unwrap()["threads"]).to_vec()
}

fn dump(workload: &Workload) -> Vec<Value> {
    dump_under("", workload)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The frames in `file` as `name:line`, innermost first.
fn lines_in(file: &str, owner: &Value) -> Vec<String> {
    let is_in_file = |frame: &&Value| frame["file"].as_str().is_some_and(|it| it.ends_with(file));
    let spelled = |frame: &Value| format!("{}:{}", frame["name"].as_str().unwrap(), frame["line"]);
    list(&owner["frames"]).iter().filter(is_in_file).map(spelled).collect()
}

#[track_caller]
fn assert_lines(file: &str, owner: &Value, names: &[&str]) {
    let truth: Vec<_> = names.iter().map(|name| marked(file, name)).collect();
    assert_eq!(lines_in(file, owner), truth, "{owner:#}");
}

#[track_caller]
fn assert_deadlock(threads: &[Value], state: &str) {
    let names: Vec<_> = threads.iter().map(|thread| &thread["python_name"]).collect();
    assert_eq!(names, ["MainThread", "forward-é", "back\x1b[2J\u{9b}ward-鎖"]);
    assert_lines("deadlock.py", &threads[1], &["want_right", "forward"]);
    assert_lines("deadlock.py", &threads[2], &["backward"]);
    for thread in threads {
        assert_eq!(thread["state"], state);
        assert!(thread["holds_gil"] == false && thread["waits_for_gil"] == false, "{thread:#}");
    }
}

fn deadlock(version: &str) -> Option<Workload> {
    Workload::start(version, "deadlock.py").inspect(|it| it.wait_until_all_are('S'))
}

#[test]
fn both_sides_of_a_deadlock_on_every_version() {
    for version in VERSIONS.into_iter().chain(["3.13.5", "3.14.0", "debian", "3.14-shared"]) {
        let Some(workload) = deadlock(version) else { continue };
        let threads = dump(&workload);
        assert_deadlock(&threads, "sleeping");
        assert!(threads.iter().all(|it| it["complete"] == true), "{version}");
        assert!(threads[1]["wait"].as_str().unwrap().contains("futex"));
        let frames = list(&threads[1]["frames"]);
        let depth = |part| frames.iter().position(|it| it["name"].as_str().unwrap().contains(part));
        let mut order = vec!["_sys_futex", "want_right", "sort", "forward"];
        order.retain(|name| version != "debian" || *name != "sort");
        let depths: Vec<_> = order.into_iter().map(|name| depth(name).unwrap()).collect();
        assert!(depths.is_sorted(), "{version}: {frames:#?}");
    }
}

#[test]
fn the_text_names_each_thread_and_steers_no_terminal() {
    let Some(workload) = deadlock("3.14") else { return };
    let (_, text, _) =
        outcome(unwinder("", &format!("dump -p {} --frames python", workload.pid())));
    let (_, backward) = text.split_once("\"back�[2J�ward-鎖\": sleeping in ").expect(&text);
    let line = marked("deadlock.py", "backward").replace("backward", "deadlock.py") + ")";
    let innermost = backward.lines().nth(1).unwrap();
    assert!(innermost.starts_with("    backward (") && innermost.ends_with(&line), "{text}");
}

#[test]
fn a_stopped_process_stays_stopped() {
    for workload in ["3.12", "3.15"].into_iter().filter_map(deadlock) {
        signal(&workload.child, libc::SIGSTOP);
        workload.wait_until_all_are('T');
        assert_deadlock(&dump(&workload), "stopped");
        workload.wait_until_all_are('T');
        signal(&workload.child, libc::SIGCONT);
        workload.wait_until_all_are('S');
    }
    // In JIT code, the walk needs a register that only a tracer gets.
    let with_jit = |it: &mut std::process::Command| _ = it.env("PYTHON_JIT", "1");
    let Some(workload) = Workload::with("3.15", "busy.py", with_jit) else { return };
    eventually(|| {
        signal(&workload.child, libc::SIGSTOP);
        workload.wait_until_all_are('T');
        let threads = dump(&workload);
        assert_eq!(threads[0]["state"], "stopped");
        workload.wait_until_all_are('T');
        signal(&workload.child, libc::SIGCONT);
        (threads[0]["held_microseconds"] != 0).then_some(())
    });
}

#[test]
fn the_gils_holder_and_its_waiter_are_told_apart() {
    for version in VERSIONS {
        let with_gil = |it: &mut std::process::Command| _ = it.env("PYTHON_GIL", "1");
        let Some(workload) = Workload::with(version, "gil_hog.py", with_gil) else { continue };
        let threads = eventually(|| {
            let threads = dump(&workload);
            let is_hogging = lines_in("gil_hog.py", &threads[0])[0] == marked("gil_hog.py", "hog");
            (is_hogging && threads[1]["waits_for_gil"] == true).then_some(threads)
        });
        let [hog, starved] = &threads[..] else { panic!("{threads:#?}") };
        assert!(hog["holds_gil"] == true && hog["state"] == "running", "{hog:#}");
        assert!(hog["complete"] == true && starved["holds_gil"] == false, "{threads:#?}");
        assert_lines("gil_hog.py", starved, &["starve"]);
    }
}

#[test]
fn a_free_threaded_build_says_that_it_has_no_gil() {
    let Some(workload) = deadlock("3.14t") else { return };
    let (_, text, _) = outcome(unwinder("", &format!("dump -p {}", workload.pid())));
    assert!(text.contains("t without a GIL, 3 threads"), "{text}");
}

#[test]
fn five_hundred_sleepers_are_read_without_waking_one() {
    let Some(workload) = Workload::start("3.15", "crowd.py") else { return };
    workload.wait_until_all_are('S');
    let switches = workload.status("voluntary_ctxt_switches:");
    let threads = dump(&workload);
    assert_eq!(threads.len(), 501);
    for (number, thread) in threads[1..].iter().enumerate() {
        assert!(thread["complete"] == true && thread["python_name"] == format!("idle-{number}"));
        assert_lines("crowd.py", thread, &["idle"]);
    }
    assert_eq!(workload.status("voluntary_ctxt_switches:")[1..], switches[1..]);
    let (_, text, _) = outcome(unwinder("", &format!("dump -p {}", workload.pid())));
    assert_eq!((text.matches("\nThread ").count(), text.matches("    idle (").count()), (501, 1));
}

#[test]
fn a_thread_in_uninterruptible_sleep_has_its_stack_and_goes_on() {
    for version in ["3.8", "3.13", "3.15"] {
        let Some(mut workload) = Workload::start(version, "uninterruptible.py") else { continue };
        let children = format!("/proc/{0}/task/{0}/children", workload.pid());
        eventually(|| std::fs::read(&children).map_or(true, |it| !it.is_empty()).then_some(()));
        workload.wait_until_all_are('D');
        let threads = dump(&workload);
        let mut writing = std::fs::OpenOptions::new();
        writing.write(true).custom_flags(libc::O_NONBLOCK);
        eventually(|| writing.open(workload.folder.path().join("gate")).ok());
        assert_eq!(workload.next_line(), "through\n");
        let thread = &threads[0];
        assert!(thread["state"] == "uninterruptible" && thread["holds_gil"] == true, "{thread:#}");
        assert_eq!(
            lines_in("uninterruptible.py", thread)[0],
            marked("uninterruptible.py", "spawn")
        );
    }
}

#[test]
fn threads_that_end_meanwhile_are_no_error() {
    let Some(workload) = Workload::start("3.13", "churn.py") else { return };
    for _ in 0..20 {
        let (status, text, errors) = outcome(unwinder("", &format!("dump -p {}", workload.pid())));
        assert!(status == 0 && text.contains("churn.py:"), "{errors}{text}");
    }
}

#[test]
fn no_signal_is_lost() {
    let Some(mut workload) = Workload::start("3.12", "signals.py") else { return };
    let was_held = |_: &_| dump(&workload)[0]["held_microseconds"] != 0;
    assert!((0..60).filter(was_held).count() > 30);
    std::fs::write(workload.folder.path().join("enough"), "").unwrap();
    assert_eq!(workload.next_line(), "lost 0\n");
}

#[test]
fn tasks_show_where_they_wait_and_who_awaits_them() {
    for version in ["3.11", "3.12", "3.13", "3.13t", "3.14.0", "3.14", "3.14t", "3.15"] {
        let Some(workload) = Workload::start(version, "tasks.py") else { continue };
        let threads = dump(&workload);
        let tasks = list(&threads[0]["tasks"]);
        let task = |name: &str| tasks.iter().find(|task| task["name"] == name).expect(name);
        let waiters = |name| {
            let awaits = |it: &&Value| list(&task(name)["awaited_by"]).contains(&it["id"]);
            let names = tasks.iter().filter(awaits).map(|waiter| waiter["name"].as_str().unwrap());
            Vec::from_iter(std::collections::BTreeSet::from_iter(names))
        };
        assert_eq!((tasks.len(), &threads[0]["tasks_complete"]), (6, &true.into()));
        assert_lines("tasks.py", task("shared"), &["rows", "query", "handle"]);
        assert_lines("tasks.py", task("server"), &["serve"]);
        assert_lines("tasks.py", task("follower"), &["follow"]);
        assert_eq!(waiters("shared"), ["follower", "server"]);
        assert_eq!(waiters("server"), ["Task-1"]);
        let running = tasks.iter().filter(|task| task["running"] == true);
        assert_eq!(Vec::from_iter(running.map(|task| &task["name"])), ["blocker"]);
    }
}

#[test]
fn the_right_to_trace_is_enough_and_less_is_refused() {
    let Some(workload) = deadlock("3.15") else { return };
    let threads = dump_under(&format!("{POWERLESS},+sys_ptrace"), &workload);
    assert_deadlock(&threads, "sleeping");
    assert!(list(&threads[1]["frames"]).iter().all(|frame| frame["kind"] != "kernel"));
    let (status, text, errors) =
        outcome(unwinder(POWERLESS, &format!("dump -p {}", workload.pid())));
    assert!(status == 1 && text.is_empty() && errors.contains("CAP_SYS_PTRACE"), "{errors}");
    let (status, _, errors) = outcome(unwinder("", "dump -p 2147483647"));
    assert!(status == 1 && errors.contains("there is no process 2147483647"), "{errors}");
}

#[test]
fn a_running_thread_under_a_debugger_is_reported() {
    let Some(workload) = Workload::start("3.12", "gil_hog.py") else { return };
    eventually(|| (dump(&workload)[1]["waits_for_gil"] == true).then_some(()));
    // SAFETY: the request takes no pointer.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SEIZE, workload.pid(), 0_usize, 0_usize) }, 0);
    let (status, text, errors) = outcome(unwinder("", &format!("dump -p {}", workload.pid())));
    assert!(status == 1 && errors.contains("traces it") && text.contains("starve ("), "{errors}");
}
