//! What runs only in a guest of `cargo xtask vm`: `--all`, and each kind of walk on its kernel.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use unwinder_testkit::assert_alone;
use unwinder_testkit::command::output;

use crate::builds::with_trampolines;
use crate::recorded::Recorded;
use crate::session::{Running, Session, UNWINDER, words, workload};

/// While the host runs something else, a guest's clock goes on but its ticks are dropped. A period
/// is therefore longer than such a pause.
pub const RATE: u32 = 47;
const PURE: [&str; 4] = ["<module>", "run", "rank", "crunch"];
pub const CALLBACK: [&str; 6] = ["<module>", "run", "main", "sort_rows", "compare", "checksum"];

pub fn guest_session() -> Session {
    let boot = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        boot.split_whitespace().any(|word| word == "unwinder.guest"),
        "this test samples and changes the whole machine: run it with `cargo xtask vm`"
    );
    Session::new().rate(RATE).env("HOT_SECONDS", "5")
}

fn stop(session: &Session, profiler: Running, stdout: &str) -> Recorded {
    profiler.signal(libc::SIGINT);
    session.collect(profiler, stdout)
}

/// What an agent has kept of a service, which printed `said`.
pub fn stored(session: &Session, store: &str, service: &str, said: &str) -> Recorded {
    let query = format!("query --store {store} --where service={service} --frames all");
    let folded = output(&mut session.unwinder(&(query + " --by process,thread -o -"))).unwrap();
    let counts = folded.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    let stats = serde_json::json!({"samples": counts.sum::<u64>()});
    session.recorded(&folded, stats, String::new(), said)
}

/// For a state of which the kernel gives no notice.
#[track_caller]
fn poll_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn the_kernel_walks_plain_code_trampolines_and_jit_code() {
    for (version, line, jit, truth, method) in [
        ("3.11", "callback.py", "0", CALLBACK.to_vec(), "dwarf"),
        ("3.13", "-X perf_jit callback.py", "0", with_trampolines(&CALLBACK), "trampoline_jitdump"),
        ("3.14", "pure.py", "1", PURE.to_vec(), "jit_recovery"),
    ] {
        let session = guest_session().env("PYTHON_JIT", jit);
        let recorded = session.launch(&workload(&python!(version), line)).hiding("[jit]");
        recorded.assert_hot_stack(&truth);
        recorded.assert_kernel_used(method);
    }
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn several_interpreters_at_once() {
    let session = guest_session();
    let jit = [words("env PYTHON_JIT=1"), workload(&python!("3.14"), "pure.py --wait")].concat();
    let mut programs =
        vec![session.start(&workload(&python!("3.11"), "callback.py --wait")), session.start(&jit)];
    let profiler = session.watch("--all");
    programs.push(session.start(&workload(&python!("3.13"), "-X perf callback.py --wait")));
    let stdout: String = std::thread::scope(|scope| {
        let running: Vec<_> =
            programs.into_iter().map(|program| scope.spawn(|| program.run_to_end())).collect();
        running.into_iter().map(|program| program.join().unwrap()).collect()
    });
    let recorded = stop(&session, profiler, &stdout).hiding("[jit]");
    recorded.assert_hot_stacks(&[&CALLBACK, &PURE, &with_trampolines(&CALLBACK)]);
    assert!(recorded.hot_share("[jit]") > 0.25);
    recorded.assert_complete(0.99);
    assert_eq!(recorded.stat("/lost"), 0);
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn an_agent_without_a_target_remembers_each_service_of_the_host() {
    let session = guest_session();
    let earlier = session.start(&workload(&python!("3.11"), "callback.py --wait"));
    let mut agent = session.unwinder(&format!("agent --store store --interval 2s -r {RATE}"));
    let mut agent = Running(agent.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(agent.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("sampling")));
    let later = session.start(&workload(&python!("3.14"), "pure.py --wait"));
    let said = [earlier.run_to_end(), later.run_to_end()];
    agent.signal(libc::SIGTERM);
    assert!(agent.0.wait().unwrap().success(), "{:?}", log.collect::<Vec<_>>());

    let services = [("callback.py", &CALLBACK[..]), ("pure.py", &PURE[..])];
    for ((service, truth), said) in services.into_iter().zip(said) {
        stored(&session, "store", service, &said).assert_hot_stack(truth);
    }
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn perf_sees_the_same_python_functions_on_the_whole_host() {
    let session = guest_session().env("HOT_SECONDS", "1000");
    let mut busy = session.start(&workload(&python!("3.15"), "-X perf pure.py --wait"));
    drop(busy.child.0.stdin.take());
    let compare = format!("compare --all -d 5s -r {RATE} --call-graph fp --json");
    let report = output(&mut session.unwinder(&compare));
    let report: serde_json::Value = report.unwrap().parse().unwrap();
    assert_eq!(report["python_agreement"], 1.0, "{report:#}");
    let [ours, perfs] = ["unwinder", "perf"].map(|it| report[it]["with_python"].as_f64().unwrap());
    assert_alone!(perfs > 100.0 && (0.8..1.2).contains(&(ours / perfs)), "{report:#}");
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn a_kernel_that_demands_cap_sys_admin_is_named_with_a_remedy_that_works() {
    let session = guest_session();
    let least =
        format!("setpriv --bounding-set -all,+bpf,+perfmon {UNWINDER} record -o a.svg -- true");
    let attempt = || session.command(&words(&least)).output().unwrap();
    let said = String::from_utf8(attempt().stderr).unwrap();
    assert!(said.contains("kernel.perf_event_paranoid is 3, so"), "{said}");
    let set = |level| fs::write("/proc/sys/kernel/perf_event_paranoid", level).unwrap();
    set("2");
    let outcome = attempt();
    set("3");
    assert!(outcome.status.success(), "{outcome:?}");
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn idle_time_is_left_out() {
    let session = guest_session();
    let recorded = session.collect(session.watch("--all -d 5s"), "");
    // The profiler's own work is all that there is to see.
    let others: u64 = (recorded.stacks.iter())
        .filter(|stack| !stack.process.contains("unwinder"))
        .map(|stack| stack.count)
        .sum();
    assert_alone!(others < u64::from(RATE) / 2, "{others} samples of an idle machine");
    assert!(!recorded.stacks.iter().flat_map(|stack| &stack.frames).any(|it| it == "do_idle_[k]"));
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn kernel_threads_have_kernel_stacks() {
    let session = guest_session();
    // The thread that merges equal pages can be kept busy for as long as one likes.
    let set = |name, value| fs::write(format!("/sys/kernel/mm/ksm/{name}"), value).unwrap();
    let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let ksmd = processes.find(|it| fs::read(it.join("comm")).is_ok_and(|name| name == b"ksmd\n"));
    let times = ksmd.unwrap().join("schedstat");
    let seconds = || words(&fs::read_to_string(&times).unwrap())[0].parse::<f64>().unwrap() / 1e9;
    let pages = session.start(&workload(&python!("3.13"), "real/mergeable_pages.py"));
    let profiler = session.watch("--all");
    let before = seconds();
    set("sleep_millisecs", "0");
    set("run", "1");
    poll_until(|| seconds() > before + 4.0);
    set("run", "0");
    pages.run_to_end();
    let recorded = stop(&session, profiler, &format!("cpu {}", seconds() - before));

    let (mut all, mut whole) = (0.0, 0.0);
    for stack in recorded.stacks.iter().filter(|stack| stack.process.contains("ksmd")) {
        assert!(stack.frames.iter().all(|frame| frame.ends_with("_[k]")), "{:?}", stack.frames);
        all += stack.count as f64;
        if stack.frames.windows(2).any(|pair| pair == ["kthread_[k]", "ksm_scan_thread_[k]"]) {
            whole += stack.count as f64;
        }
    }
    let expected = recorded.expected_samples;
    assert!(whole >= 0.99 * all, "{whole} of {all} are true");
    assert_alone!(
        (0.9 * expected..=1.1 * expected + recorded.stolen_periods).contains(&all),
        "{all} samples for {expected:.0} periods of CPU time"
    );
}

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn a_cpu_that_goes_offline_and_comes_back_is_sampled_again() {
    let session = guest_session();
    let set_online = |state| fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
    let profiler = session.watch("--all");
    let events = || {
        let files = fs::read_dir(format!("/proc/{}/fd", profiler.0.id())).unwrap().flatten();
        let files = files.filter_map(|file| fs::read_link(file.path()).ok());
        files.filter(|file| file.as_os_str() == "anon_inode:[perf_event]").count()
    };
    let with_both = events();
    set_online("0");
    poll_until(|| events() < with_both);
    set_online("1");
    poll_until(|| events() == with_both);
    let pinned = [words("taskset -c 1"), workload(&python!("3.13"), "callback.py")].concat();
    let stdout = output(&mut session.command(&pinned)).unwrap();
    stop(&session, profiler, &stdout).assert_hot_stack(&CALLBACK);
}
