//! Signals, refusals, exit statuses and users.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use unwinder_testkit::command::output;
use unwinder_testkit::{checkout, skip};

use crate::session::{Session, UNWINDER, words, workload};

const NOBODY: u32 = 65_534;

/// The exit status and standard error of `unwinder record` with these arguments.
fn attempt(session: &Session, arguments: &[String]) -> (i32, String) {
    let command =
        [&session.wrapper[..], &[UNWINDER.to_owned(), "record".to_owned()], arguments].concat();
    let output = session.command(&command).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn shell(options: &str, script: &str) -> Vec<String> {
    [words(options), words("-- sh -c"), vec![script.to_owned()]].concat()
}

fn open_to_all(session: Session) -> Session {
    fs::set_permissions(session.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    session
}

fn under_sudo() -> Session {
    open_to_all(
        Session::new().env("SUDO_UID", &NOBODY.to_string()).env("SUDO_GID", &NOBODY.to_string()),
    )
}

#[test]
fn a_signal_ends_the_recording_and_writes_it() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let session = Session::new();
        // The shell outlives the workload, so nothing else ends the recording.
        let mut keeper = session.start(
            &[
                words("sh -c"),
                vec!["\"$@\"; echo ready; read line".into(), "sh".into()],
                workload(&python!("3.13"), "pure.py --wait"),
            ]
            .concat(),
        );
        let profiler = session.watch(&format!("-p {}", keeper.child.0.id()));
        let stdout = keeper.run_until_ready();
        profiler.signal(signal);
        let recorded = session.collect(profiler, &stdout);
        recorded.assert_hot_stack(&["<module>", "run", "rank", "crunch"]);
        assert!(
            recorded.stderr.starts_with("Wrote out.folded: ")
                && recorded.stderr.ends_with("% complete, 0 lost\n")
        );
        keeper.run_to_end();
    }
}

#[test]
fn the_exit_status_is_the_commands() {
    let session = Session::new();
    assert_eq!(attempt(&session, &shell("-o a.folded", "exit 7")).0, 7);
    assert_eq!(attempt(&session, &shell("-o b.folded", "kill -KILL $$")).0, 137);
    assert_eq!(
        attempt(
            &session,
            &shell("-o c.folded -d 200ms", "trap 'exit 9' TERM; while :; do :; done")
        )
        .0,
        9
    );
    assert_eq!(
        attempt(&session, &shell("-o d.folded", "kill -TERM $PPID; while :; do :; done")).0,
        143
    );
    assert!(
        ["a", "b", "c", "d"].iter().all(|name| session.path(&format!("{name}.folded")).exists())
    );
}

#[test]
fn what_cannot_work_is_refused_before_recording_with_the_remedy() {
    let session = Session::new();
    fs::write(session.path("plain-file"), "").unwrap();
    for (arguments, status, remedy) in [
        ("-p 2147483647", 1, "pgrep"),
        ("--cgroup /no/such/cgroup", 1, "cgroup"),
        ("-- no-such-command", 127, "full path"),
        ("-- ./plain-file", 126, "executable"),
        ("-o no/such/folder/out.svg -- touch ran", 125, "no/such/folder"),
        ("--stats no/such/folder/stats.json -- touch ran", 125, "no/such/folder"),
        ("-r 1000000 -- touch ran", 125, "lower --rate"),
        ("-r 0 -- touch ran", 2, "samples a second"),
        ("-d soon -- touch ran", 2, "500ms"),
        ("-p 1 -- touch ran", 2, "cannot be used with"),
        ("", 2, "--pid"),
    ] {
        let (found, stderr) = attempt(&session, &words(arguments));
        assert!(found == status && stderr.contains(remedy), "{arguments}: {found}: {stderr}");
        assert_eq!(fs::read_dir(session.path("")).unwrap().count(), 1, "{arguments}");
    }
}

#[test]
fn missing_privileges_are_refused_with_the_remedy() {
    let mut session = Session::new();
    session.wrapper = words("setpriv --bounding-set -all");
    let (status, stderr) = attempt(&session, &words("-- touch ran"));
    assert!(
        status == 125 && stderr.contains("sudo") && !session.path("ran").exists(),
        "{status}: {stderr}"
    );
}

#[test]
fn the_documented_capabilities_are_enough() {
    let Some(()) = skip::unless_perfmon_is_enough() else { return };
    let mut session = Session::new();
    session.wrapper =
        words("setpriv --bounding-set -all,+bpf,+perfmon,+sys_ptrace,+dac_read_search");
    let recorded = session.launch(&workload(&python!("3.13"), "native_case.py system_call"));
    recorded.listing(&["do_syscall_64"]).assert_hot_stack(&[
        "<module>",
        "run",
        "work",
        "system_call",
        "do_syscall_64",
    ]);
}

/// Its profiler is `nobody` with these capabilities, and a copy that this user can reach.
fn without_root(capabilities: &[&str]) -> Session {
    let mut session = open_to_all(Session::new());
    output(&mut session.command(&["install".into(), UNWINDER.into(), "unwinder".into()])).unwrap();
    let kept: String = capabilities.iter().map(|name| format!(",+{name}")).collect();
    session.wrapper = words(&format!(
        "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --inh-caps -all{kept} \
         --ambient-caps -all{kept} sh -c"
    ));
    session.wrapper.push("exec ./unwinder \"$@\"".into());
    session
}

#[test]
fn without_root_four_capabilities_record_another_user_and_its_private_library() {
    let Some(()) = skip::unless_perfmon_is_enough() else { return };
    const NEEDED: [&str; 4] = ["bpf", "perfmon", "sys_ptrace", "dac_read_search"];
    let (python, private) = (python!("3.13"), Session::new());
    let copy = "chmod 700 . && cp $NATIVE/libcases.so $NATIVE/libtiny.so .";
    output(&mut private.command(&["sh".into(), "-c".into(), copy.into()])).unwrap();
    let record = |capabilities: &[&str]| {
        let session = without_root(capabilities).env("NATIVE", private.path("").to_str().unwrap());
        session.attach(&workload(&python, "callback.py --wait"))
    };
    record(&NEEDED).assert_hot_stack(&[
        "<module>",
        "run",
        "main",
        "sort_rows",
        "compare",
        "checksum",
    ]);
    assert!(record(&NEEDED[..3]).hot_share("[incomplete: file-unreadable]") > 0.9);
    let target = private.start(&workload(&python, "pure.py --wait"));
    // What can be read without CAP_SYS_PTRACE differs from kernel to kernel.
    for lacking in &NEEDED[..2] {
        let others: Vec<_> = NEEDED.into_iter().filter(|name| name != lacking).collect();
        let arguments = words(&format!("-d 1 -p {}", target.child.0.id()));
        let (status, stderr) = attempt(&without_root(&others), &arguments);
        assert!(status == 1 && stderr.contains(&lacking.to_uppercase()), "{lacking}: {stderr}");
    }
}

#[test]
fn without_root_two_capabilities_record_ones_own_command() {
    let Some(()) = skip::unless_perfmon_is_enough() else { return };
    let session = without_root(&["bpf", "perfmon"]);
    for name in ["harness.py", "pure.py"] {
        fs::copy(checkout("tests/workloads").join(name), session.path(name)).unwrap();
    }
    let recorded = session.launch(&[python!("debian").words(), words("pure.py")].concat());
    recorded.assert_hot_stack(&["<module>", "run", "rank", "crunch"]);
}

#[test]
fn py_spys_flags_work_and_a_commands_own_are_left_alone() {
    let session = Session::new();
    let flags = "-o out -f raw -r 100 -n -s --nonblocking --idle --threads --function";
    let program = "import sys, time\ndef nap(): time.sleep(0.5)\nnap()\nassert sys.argv[1:] == ['-n', '--idle']";
    let command = [python!("3.13").words(), vec!["-c".into(), program.into()], words("-n --idle")];
    let (status, stderr) =
        attempt(&session, &[words(flags), words("--"), command.concat()].concat());
    assert_eq!(status, 0, "{stderr}");
    let folded = fs::read_to_string(session.path("out")).unwrap();
    let is_nap = |line: &str| line.starts_with("[thread: ") && line.contains(";nap (<string>);");
    assert!(folded.lines().any(is_nap), "{folded}");
    for (arguments, tip) in [
        ("-p 2147483647 -f chrometrace", "speedscope and firefox"),
        ("-p 2147483647 -d unlimited", "without -d"),
        ("-p 2147483647 -F", "--no-lines"),
        ("-p 2147483647 -gi", "one by one"),
        ("-o out.svg python3 app.py", "after `--`"),
    ] {
        let (status, stderr) = attempt(&session, &words(arguments));
        assert!(status == 2 && stderr.contains(tip), "{arguments}: {stderr}");
    }
}

#[test]
fn under_sudo_the_command_and_the_outputs_are_the_callers() {
    for (flag, user) in [("", NOBODY), ("--as-root", 0)] {
        let session = under_sudo();
        let (status, stderr) = attempt(
            &session,
            &shell(&format!("-o out.svg --stats stats.json {flag}"), "id -G > groups"),
        );
        assert_eq!(status, 0, "{stderr}");
        for name in ["groups", "out.svg", "stats.json"] {
            assert_eq!(session.path(name).metadata().unwrap().uid(), user, "{name}");
        }
        assert_eq!(
            fs::read_to_string(session.path("groups"))
                .unwrap()
                .split_whitespace()
                .any(|group| group == "0"),
            user == 0
        );
    }
}

#[test]
fn the_page_holds_only_source_that_the_target_could_read() {
    let program = "
import os, time
os.setgid(65534)
os.setuid(65534)
for name in 'open.py', 'secret.py':
    end = time.process_time() + 0.2
    exec(compile('while time.process_time() < end: pass', os.path.abspath(name), 'exec'))";
    let session = open_to_all(Session::new());
    fs::write(session.path("open.py"), "anyone_may_read_this\n").unwrap();
    fs::write(session.path("secret.py"), "only_root_may_read_this\n").unwrap();
    fs::set_permissions(session.path("secret.py"), fs::Permissions::from_mode(0o640)).unwrap();
    let command =
        [words("-o out.html --"), python!("3.13").words(), vec!["-c".into(), program.into()]]
            .concat();
    assert_eq!(attempt(&session, &command).0, 0);
    let page = fs::read_to_string(session.path("out.html")).unwrap();
    assert!(
        page.contains("secret.py")
            && page.contains("anyone_may_read_this")
            && !page.contains("only_root_may_read_this")
    );
}

#[test]
fn a_terminal_gets_a_live_line() {
    let session = Session::new().env("HOT_SECONDS", "1.2");
    let line = format!(
        "{UNWINDER} record -o out.svg -- {}",
        workload(&python!("3.13"), "pure.py").join(" ")
    );
    let screen =
        output(session.command(&words("script --quiet --return /dev/null --command")).arg(line))
            .unwrap();
    let live = screen
        .split('\r')
        .find(|line| line.contains(" s: "))
        .unwrap_or_else(|| panic!("{screen:?}"));
    assert!(
        live.contains(" samples, ")
            && live.contains("% complete")
            && screen.contains("Wrote out.svg: "),
        "{screen:?}"
    );
}

#[test]
fn the_kernel_programs_log_can_be_turned_on() {
    let session = Session::new().env("UNWINDER_LOG", "unwinder_ebpf=debug");
    let stderr = session.launch(&workload(&python!("3.13"), "pure.py")).stderr;
    assert!(stderr.contains("runs a new program"), "{stderr}");
}

#[test]
fn two_profilers_can_watch_one_process() {
    let (first, second) = (Session::new(), Session::new());
    let target = first.start(&workload(&python!("3.13"), "pure.py --wait"));
    let pid = format!("-p {}", target.child.0.id());
    let (profilers, killed) = ([first.watch(&pid), second.watch(&pid)], Session::new());
    killed.watch(&pid).signal(libc::SIGKILL);
    let stdout = target.run_to_end();
    for (session, profiler) in [first, second].iter().zip(profilers) {
        session.collect(profiler, &stdout).assert_hot_stack(&["<module>", "run", "rank", "crunch"]);
    }
}
