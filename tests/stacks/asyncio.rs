//! `--async`

use std::collections::BTreeMap;

use unwinder_testkit::assert_alone;
use unwinder_testkit::pythons::Python;

use crate::recorded::{Recorded, Stack};
use crate::session::{Session, workload};

const VERSIONS: [&str; 5] = ["3.11", "3.12", "3.13", "3.14", "3.15"];

/// The recording, and what the workload printed.
fn attach(python: &Python, options: &str, line: &str) -> (Recorded, String) {
    let session = Session::new().options(options);
    let target = session.start(&workload(python, line));
    let profiler = session.watch(&format!("-p {}", target.child.0.id()));
    let stdout = target.run_to_end();
    (session.collect(profiler, &stdout), stdout)
}

/// The samples of whole stacks by what follows their first task: the tasks, and the workload's own
/// frames as [`Recorded::outline`] spells them. A suspended task's starts with `|`.
fn chains(recorded: &Recorded, is_wanted: impl Fn(&Stack) -> bool) -> BTreeMap<String, u64> {
    let (mut chains, mut sources) = (BTreeMap::new(), BTreeMap::new());
    let is_task = |frame: &String| frame.starts_with("[task: ");
    let is_whole = |stack: &&Stack| !stack.frames[0].starts_with("[incomplete");
    for stack in recorded.stacks.iter().filter(is_whole).filter(|stack| is_wanted(stack)) {
        let first = stack.frames.iter().position(is_task);
        let own = stack.frames[first.unwrap_or(0)..].iter();
        let own = own.filter(|frame| is_task(frame) || frame.contains("/workloads/async_"));
        let own: Vec<_> = own.filter_map(|frame| recorded.outline(frame, &mut sources)).collect();
        let mark = if first == Some(0) { "|" } else { "" };
        *chains.entry(format!("{mark}{}", own.join(" "))).or_default() += stack.count;
    }
    chains
}

fn count(chains: &BTreeMap<String, u64>, is_counted: impl Fn(&str) -> bool) -> f64 {
    chains.iter().filter(|(chain, _)| is_counted(chain)).map(|(_, count)| *count as f64).sum()
}

fn assert_server_splits(python: &Python, runner: &str) {
    let line = format!("async_server.py {runner}");
    let (recorded, stdout) = attach(python, "--async --mode wall", &line);
    let spent = |name: &str| -> f64 {
        let mut lines = stdout.lines();
        lines.find_map(|it| it.strip_prefix(&format!("spent {name} "))).unwrap().parse().unwrap()
    };
    let on_cpu = chains(&recorded, |stack| stack.frames.last().unwrap() != "[runnable]");
    let all = chains(&recorded, |_| true);
    let (report, search) = (
        "[task: Task-*] connection [task: GET /report] report [task: Task-*]",
        "[task: Task-*] connection [task: GET /search] search",
    );
    let context = format!("{} on {runner}: {stdout}{all:#?}", python.name);
    let truths = [
        (&on_cpu, "render", format!("{report} render work")),
        (&on_cpu, "rank", format!("{search} [task: ranking] rank work")),
        (&all, "query", format!("|{report} query wait")),
        (&all, "fetch", format!("|{search} [task: fetching] fetch wait")),
    ];
    let seconds = truths.each_ref().map(|(chains, name, truth)| {
        let (right, is_suspended) = (count(chains, |it| it.starts_with(truth)), &truth[..1] == "|");
        let place = format!("{name} {}", if is_suspended { "wait" } else { "work" });
        let found = count(chains, |it| it.contains(&place) && it.starts_with('|') == is_suspended);
        assert!(right > 0.0 && right == found, "{right} of {found} in {name} are true; {context}");
        (right / 997.0, spent(name))
    });
    // Some 300 ticks in bursts give the split of work a deviation of 1 point, and some 200 looks
    // at 4 requests give that of waiting one of 2.
    for pair in seconds.chunks(2) {
        let (found, truth) = (pair[0].0 + pair[1].0, pair[0].1 + pair[1].1);
        let error = pair[0].0 / found - pair[0].1 / truth;
        println!("{} on {runner}: {pair:.3?}, {:+.1} points", python.name, error * 100.0);
        assert_alone!(error.abs() < 0.1 && (found / truth - 1.0).abs() < 0.25, "{context}");
    }
}

#[test]
fn a_server_under_load_charges_work_and_waiting_to_the_right_tasks() {
    for version in VERSIONS {
        assert_server_splits(&python!(version), "asyncio");
    }
}

#[test]
fn so_does_one_on_uvloop() {
    for version in VERSIONS {
        let python = require!(python!(version).with_packages("uvloop", &["uvloop"]));
        assert_server_splits(&python, "uvloop");
    }
}

/// It is brief enough for a guest, whose verifier then sees the programs that walk tasks.
#[test]
fn a_running_task_is_shown_under_its_awaiter() {
    let (recorded, _) = attach(&python!("3.13"), "--async --mode wall", "async_links.py");
    let all = chains(&recorded, |_| true);
    let truth = "[task: gather parent] parent gather [task: gather child] gather_child";
    assert!(all.contains_key(&format!("[task: Task-1] main {truth}")), "{all:#?}");
}

#[test]
fn brief_tasks_never_get_the_name_or_the_awaiters_of_another() {
    let ways = "directly gather gather_twice group wait wait_for shield second_callback \
                generator,rows wrapper,Awaitable.__await__,directly";
    for version in VERSIONS.into_iter().chain(["3.13t", "3.14.0", "3.14t", "debian"]) {
        let (recorded, _) = attach(&python!(version), "--async --mode wall", "async_links.py");
        let all = chains(&recorded, |_| true);
        let unnamed = count(&all, |it| it.contains("_child") && !it.contains("[task"));
        assert_alone!(
            unnamed < 0.02 * count(&all, |it| it.contains("_child")),
            "{version}: {all:#?}"
        );
        for way in ways.split(' ') {
            let (name, frames) = (way.split(',').next().unwrap(), way.replace(',', " "));
            let child = format!("[task: {name} child] {name}_child");
            let truth =
                format!("[task: Task-1] main [task: {name} parent] parent {frames} {child}");
            let (label, function) = (format!("[task: {name} child]"), format!(" {name}_child"));
            // The call that makes a coroutine runs the start of its code.
            let started = all.keys().filter(|it| it.contains("[task") && !it.contains("<lambda>"));
            for chain in started.filter(|it| it.contains(&label) || it.contains(&function)) {
                // A child exists a moment before its parent, which is then running, names and awaits it.
                let chain =
                    chain.replace(&format!("[task: Task-*]{function}:"), &format!("{child}:"));
                let is_new = chain.starts_with(&format!("|{child}"))
                    || chain.starts_with(&format!(
                        "|[task: Task-1] main [task: {name} parent] {child}"
                    ));
                let is_true = chain.trim_start_matches('|').starts_with(&truth);
                assert!(is_true || is_new, "{version}: {chain}\nis not {truth}");
            }
            assert!(all.contains_key(&truth), "{version}: no {truth} in {all:#?}");
        }
    }
}

#[test]
fn each_thread_has_its_own_tasks_even_if_they_never_go_on() {
    for version in ["3.11", "3.12", "3.13t", "3.14", "3.14t"] {
        let (recorded, _) = attach(&python!(version), "--async --mode wall", "async_threads.py");
        let of_thread = |name: &str| chains(&recorded, |stack| stack.thread.contains(name));
        let truth = |name: &str| format!("main [task: {name} é] {name}");
        for name in ["left", "right", "blocked"] {
            let chains = of_thread(name);
            let in_job =
                count(&chains, |it| !it.starts_with('|') && it.contains(&format!(" {name}")));
            let right = count(&chains, |it| !it.starts_with('|') && it.contains(&truth(name)));
            assert!(right > 0.98 * in_job, "{version}: {chains:#?}");
            assert_alone!(right > 100.0, "{version}: {chains:#?}");
            let is_foreign = |it: &str| it.contains(" é]") && !it.contains(&format!("{name} é]"));
            assert_eq!(count(&chains, is_foreign), 0.0, "{version}: {chains:#?}");
        }
        let chains = of_thread("deadlocked");
        let waiting =
            count(&chains, |it| it.starts_with('|') && it.ends_with(&truth("deadlocked")));
        let ring = count(&chains, |it| it == "|[task: ring] follow [task: ring] follow");
        let thread = count(&chains, |it| !it.starts_with('|'));
        assert!(waiting > 0.0 && ring > 0.0, "{version}: {chains:#?}");
        // The last look may be long before the process ends.
        for task in [waiting, ring] {
            assert_alone!((0.7..1.3).contains(&(task / thread)), "{version}: {chains:#?}");
        }
    }
}

#[test]
fn a_command_has_tasks_once_it_has_imported_asyncio_and_only_when_asked() {
    for version in ["3.12", "3.15"] {
        let all = chains(
            &Session::new()
                .options("--async")
                .launch(&workload(&python!(version), "async_links.py")),
            |_| true,
        );
        let named = count(&all, |it| it.contains("_child") && it.contains(" child]"));
        assert!(named > 0.0 && count(&all, |it| it.starts_with('|')) == 0.0, "{all:#?}");
        assert_alone!(named > 0.8 * count(&all, |it| it.contains("_child")), "{all:#?}");
    }
    for (version, options) in [("3.14", "--mode wall"), ("3.10", "--async --mode wall")] {
        let (recorded, _) = attach(&python!(version), options, "async_threads.py");
        let all = chains(&recorded, |_| true);
        assert!(count(&all, |it| it.contains("left spin")) > 0.0, "{all:#?}");
        assert_eq!(count(&all, |it| it.contains("[task")), 0.0, "{all:#?}");
    }
}
