//! Processes and threads: short-lived, forked, foreign, and many at once.

use unwinder_testkit::cgroup::Cgroup;
use unwinder_testkit::command::output;
use unwinder_testkit::native;

use crate::session::{Session, record, words, workload};

const PURE: [&str; 4] = ["<module>", "run", "rank", "crunch"];

fn through_shell(script: &str, command: &[String]) -> Vec<String> {
    [&["sh".to_owned(), "-c".to_owned(), script.to_owned(), "sh".to_owned()], command].concat()
}

#[test]
fn processes_that_are_gone_before_their_samples_are_read_have_whole_named_stacks() {
    for version in ["3.11", "3.14-shared"] {
        let recorded = record(&python!(version), "short_lived.py");
        recorded.assert_hot_stack(&["<module>", "run", "work", "checksum"]);
        recorded.assert_complete(0.99);
    }
}

#[test]
fn children_that_live_for_less_than_a_period_get_their_share() {
    let recorded = Session::new()
        .rate(99)
        .env("FORKS", "4000")
        .launch(&workload(&python!("3.13"), "-S brief_forks.py"));
    recorded.with_count_tolerance(0.2).assert_hot_stack(&["<module>", "child", "briefly_hot"]);
}

#[test]
fn threads_that_c_starts() {
    for version in ["3.11", "3.15"] {
        record(&python!(version), "c_threads.py never")
            .assert_hot_stack(&["thread_main", "briefly_hot"]);
        record(&python!(version), "c_threads.py visit").assert_hot_stack(&[
            "thread_main",
            "visit",
            "briefly_hot",
        ]);
    }
}

#[test]
fn a_process_whose_main_thread_has_exited() {
    let recorded = Session::new().attach(&workload(&python!("3.13"), "main_thread_exits.py"));
    recorded.assert_hot_stack(&["survivor", "run", "work", "checksum"]);
}

#[test]
fn a_program_that_is_not_python_has_native_stacks() {
    for program in ["program", "static_program"] {
        let recorded = Session::new().launch(&[native::libraries()
            .unwrap()
            .join(program)
            .display()
            .to_string()]);
        recorded.assert_hot(0.99, |outline| {
            outline.first() == Some(&"_start")
                && outline.windows(2).any(|pair| pair == ["main", "briefly_hot"])
        });
    }
}

#[test]
fn a_32_bit_process_is_marked() {
    let session = Session::new();
    let source = native::libraries().unwrap().join("thirty_two_bit.S");
    output(session.command(&words("cc -m32 -nostdlib -static -o small")).arg(source)).unwrap();
    let Some(_) = unwinder_testkit::skip::optional(output(
        &mut session.command(&[session.path("small").display().to_string()]),
    )) else {
        return;
    };
    let recorded = session.launch(&words("./small"));
    assert!(
        recorded.stat("/incomplete/32-bit") as f64 > 0.95 * recorded.stat("/samples") as f64,
        "{}",
        recorded.stats
    );
}

#[test]
fn children_are_followed_through_a_launcher_unless_that_is_turned_off() {
    let command = through_shell("\"$@\"; true", &workload(&python!("3.13"), "pure.py"));
    Session::new().launch(&command).assert_hot_stack(&PURE);
    let alone = Session::new().options("--no-children").launch(&command);
    assert!(
        alone.expected_samples > 400.0 && alone.stat("/samples") < 20 && alone.hot().count() == 0
    );
}

#[test]
fn a_setuid_exec_is_followed() {
    let script = "install -o 54321 -m 4755 /usr/bin/env setuid-env && exec ./setuid-env \"$@\"";
    let program = native::libraries().unwrap().join("static_program").display().to_string();
    let session = Session::new();
    output(&mut session.command(&through_shell("chmod 755 . && cp \"$1\" .", &[program]))).unwrap();
    let recorded = session.launch(&through_shell(script, &words("./static_program")));
    // A process whose ids differ cannot rename its threads through /proc, but `prctl` can.
    recorded
        .assert_hot(0.99, |outline| outline.windows(2).any(|pair| pair == ["main", "briefly_hot"]));
}

#[test]
fn several_pids_with_their_running_children_and_nobody_else() {
    let session = Session::new();
    let first = session.start(&workload(&python!("3.11"), "pure.py --wait"));
    let second = session
        .start(&through_shell("\"$@\"; true", &workload(&python!("3.14"), "callback.py --wait")));
    let bystander = session.start(&workload(&python!("3.13"), "pure.py --wait"));
    let profiler = session.watch(&format!("-p {} -p {}", first.child.0.id(), second.child.0.id()));
    bystander.run_to_end();
    let stdout = first.run_to_end() + &second.run_to_end();
    session.collect(profiler, &stdout).assert_hot_stacks(&[
        &PURE,
        &["<module>", "run", "main", "sort_rows", "compare", "checksum"],
    ]);
}

#[test]
fn a_cgroup_with_those_below_it_and_nobody_else() {
    let (session, cgroup) = (Session::new().options("-o out.pb.gz"), require!(Cgroup::new()));
    let container = "c0ffee".repeat(11)[..64].to_owned();
    let below = cgroup.child(&format!("docker-{container}.scope")).unwrap();
    let early =
        session.start(&[cgroup.words(), workload(&python!("3.12"), "pure.py --wait")].concat());
    let profiler = session.watch(&format!("--cgroup {}", cgroup.folder.display()));
    let late = output(
        &mut session
            .command(&[below.words(), workload(&python!("3.15"), "constructor.py")].concat()),
    )
    .unwrap();
    output(&mut session.command(&workload(&python!("3.13"), "callback.py"))).unwrap();
    let stdout = early.run_to_end() + &late;
    profiler.signal(libc::SIGINT);
    session
        .collect(profiler, &stdout)
        .assert_hot_stacks(&[&PURE, &["<module>", "run", "work", "Row.__init__", "checksum"]]);
    let pprof =
        output(&mut session.command(&words("gzip --decompress --stdout out.pb.gz"))).unwrap();
    assert!(
        pprof.contains(&format!("docker-{container}.scope"))
            && pprof.matches(&container).count() >= 2
    );
}

#[test]
fn a_reused_pid_starts_afresh() {
    // In a pid namespace of its own, both programs get pid 100.
    let script = "echo 99 > /proc/sys/kernel/ns_last_pid; \"$1\" \"$2\"; echo 99 > /proc/sys/kernel/ns_last_pid; \"$3\" \"$4\"; true";
    let programs =
        [workload(&python!("3.11"), "pure.py"), workload(&python!("3.14"), "constructor.py")]
            .concat();
    let mut session = Session::new();
    session.wrapper = words("unshare --pid --fork --mount-proc");
    let recorded = session.launch(&through_shell(script, &programs));
    recorded.assert_hot_stacks(&[&PURE, &["<module>", "run", "work", "Row.__init__", "checksum"]]);
    assert!(recorded.hot().all(|stack| stack.process.contains("100")));
}

#[test]
fn an_overrun_ring_buffer_costs_counted_samples_and_no_wrong_stack() {
    let session = Session::new().rate(9973).env("HOT_SECONDS", "2");
    let target = session.start(&workload(&python!("3.13"), "callback.py --wait"));
    let profiler = session.watch(&format!("-p {}", target.child.0.id()));
    profiler.signal(libc::SIGSTOP);
    let stdout = target.run_to_end();
    profiler.signal(libc::SIGCONT);
    let mut recorded = session.collect(profiler, &stdout);
    assert!(recorded.stat("/lost") > 0);
    assert_eq!(recorded.stat("/samples") + recorded.stat("/lost"), recorded.stat("/taken"));
    recorded.expected_samples = recorded.stat("/samples") as f64;
    let python_frames = ["<module>", "run", "main", "compare"];
    recorded.assert_hot(0.99, |outline| match outline {
        ["[incomplete: stack-copy]", rest @ ..] => {
            rest.strip_suffix(&["checksum"]).unwrap_or(rest) == python_frames
        }
        whole => whole == ["<module>", "run", "main", "sort_rows", "compare", "checksum"],
    });
}

#[test]
fn threads_that_are_just_starting_have_whole_stacks() {
    let program =
        "import threading\nfor _ in range(8000): t = threading.Thread(); t.start(); t.join()";
    let recorded = Session::new()
        .launch(&[python!("3.14").words(), vec!["-c".into(), program.into()]].concat());
    assert!(
        recorded
            .stacks
            .iter()
            .any(|stack| stack.frames.iter().any(|frame| frame.starts_with("ret_from_fork")))
    );
    let is_cut_in_clone =
        |frames: &[String]| frames[0].contains("bad-return-address") && frames[1].contains("clone");
    let cut = recorded.stacks.iter().find(|stack| is_cut_in_clone(&stack.frames));
    assert_eq!(cut.map(|stack| &stack.frames), None);
    recorded.assert_complete(0.995);
}
