//! `unwinder query`, on the store of format 1.

use unwinder_testkit::command::output;

use crate::support::{Store, assert_mentions, refusal};

const LAST_DAY: [&str; 4] = ["--mode", "cpu", "--since", "2026-01-10"];

#[test]
fn it_selects_by_time_label_and_mode() {
    let store = Store::of_format_1();
    assert_eq!(store.samples(&["--mode", "cpu"]), 6 * 642);
    assert_eq!(store.samples(&["--mode", "off-cpu"]), 642);
    assert_eq!(store.samples(&["--until", "2026-01-02T00:00:00+01:00"]), 2 * 642);
    let range = ["--since", "2026-01-10T00:00:10Z", "--until", "2026-01-10 00:00:20"];
    assert_eq!(store.samples(&range), 642);
    assert_eq!(store.samples(&[&range[..], &["--where", "service=api"]].concat()), 321);
}

#[test]
fn it_shows_any_view_of_the_stored_frames() {
    let store = Store::of_format_1();
    let view = |flags: &[&str]| store.folded(&[&LAST_DAY, flags].concat());
    assert_mentions(&view(&["--frames", "all"]), &["[trampoline]", "do_syscall_64_[k]"]);
    assert_mentions(&view(&["--by", "process"]), &["[process: python 7];"]);
    let python = view(&["--frames", "python"]);
    assert!(python.contains("View.get (/app/views.py:42)") && !python.contains("libz"), "{python}");
}

#[test]
fn it_writes_every_format() {
    let store = Store::of_format_1();
    let endings = ["html", "svg", "folded", "pb.gz", "speedscope.json", "firefox.json"];
    let names = endings.map(|ending| format!("out.{ending}"));
    output(store.command("query").args(LAST_DAY).args(names.iter().flat_map(|it| ["-o", it])))
        .unwrap();
    for name in names {
        assert!(store.scratch.path().join(&name).metadata().unwrap().len() > 100, "{name}");
    }
    let mut report = crate::support::unwinder();
    report
        .arg("report")
        .arg(store.scratch.path().join("out.pb.gz"))
        .args(["-f", "folded", "-o", "-"]);
    assert_eq!(output(&mut report).unwrap(), store.folded(&LAST_DAY));
}

#[test]
fn finding_nothing_says_what_the_store_has() {
    let store = Store::of_format_1();
    for (flags, hint) in [
        (["--where", "service=apo"], "service is one of api, worker"),
        (["--where", "servise=api"], "are process, service"),
        (["--until", "2025-01-01"], "runs from 2026-01-01T00:00:00Z to 2026-01-10T00:00:30Z"),
    ] {
        let (status, message) = refusal(store.command("query").args(flags));
        assert_eq!(status, 1);
        assert_mentions(&message, &["no sample matches", hint]);
    }
    assert_eq!(store.scratch.path().read_dir().unwrap().count(), 1, "nothing was written");
}

#[test]
fn asking_old_data_for_pids_gets_a_warning() {
    let store = Store::of_format_1();
    let (_, message) =
        refusal(store.command("query").args(["--until", "2026-01-02", "--where", "pid=7"]));
    assert_mentions(&message, &["has no pids or threads"]);
}

#[test]
fn bad_usage_is_named() {
    let store = Store::of_format_1();
    for (flags, words) in [
        (&["--since", "yesterday"][..], "03:12"),
        (&["--since", "1h", "--until", "2h"], "must be earlier"),
        (&["--where", "api"], "KEY=VALUE"),
        (&["--mode", "heap"], "off-cpu"),
    ] {
        let (status, message) = refusal(store.command("query").args(flags));
        assert_eq!(status, 2);
        assert_mentions(&message, &[words]);
    }
}

#[test]
fn a_missing_store_is_named_and_not_created() {
    let store = Store::new();
    for verb in ["query", "serve"] {
        assert_mentions(&refusal(&mut store.command(verb)).1, &["there is no store", "--store"]);
    }
    assert!(!store.folder().exists());
}
