//! Where outputs go, and what happens when they cannot.

use std::os::unix::fs::{MetadataExt, lchown, symlink};

use unwinder_testkit::skip;

use crate::scratch::{Scratch, root};

const SMALL: &str = "main;f 2\n";
const STRANGER: u32 = 54_321;

fn scratch() -> Scratch {
    Scratch::with(&[("in", SMALL)])
}

fn wide() -> String {
    (0..20_000).map(|index| format!("main;function_{index} 1\n")).collect()
}

#[test]
fn the_ending_picks_the_format_and_f_covers_the_rest() {
    let scratch = scratch();
    scratch.run("unwinder report in -f raw -o a.svg -o b.txt && unwinder report in");
    assert!(scratch.read("a.svg").starts_with("<?xml"));
    assert_eq!(scratch.read("b.txt"), SMALL);
    assert!(scratch.read("report.html").starts_with("<!doctype html>"));
    assert_eq!(scratch.names(), ["a.svg", "b.txt", "in", "report.html"]);
}

#[test]
fn a_bad_output_is_refused_before_the_work_with_the_remedy() {
    let scratch = scratch();
    scratch.assert_refused("unwinder report absent -o a.png", &["a.png", ".speedscope.json", "-f"]);
    scratch
        .assert_refused("unwinder report absent -o no/a.svg", &["no/a.svg", "create its folder"]);
    scratch.assert_refused("unwinder report absent -f svg -o .", &["name a file in it"]);
    scratch
        .assert_refused("ln -s a.svg a.svg; unwinder report absent -o a.svg", &["symbolic links"]);
}

#[test]
fn an_existing_file_is_untouched_by_a_failure_and_keeps_its_mode_when_replaced() {
    let scratch = Scratch::with(&[("in", SMALL), ("old.folded", "precious")]);
    scratch
        .assert_refused("chmod 600 old.folded; unwinder report absent -o old.folded", &["absent"]);
    assert_eq!(scratch.read("old.folded"), "precious");
    scratch.run("unwinder report in -o old.folded");
    assert_eq!(scratch.read("old.folded"), SMALL);
    assert_eq!(scratch.path("old.folded").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn streams_are_written_in_place() {
    let scratch = scratch();
    assert_eq!(scratch.run("unwinder report in -o /dev/stdout -o /dev/null"), SMALL);
    assert_eq!(scratch.run("unwinder report in -o >(cat); wait $!"), SMALL);
    assert_eq!(scratch.run("mkfifo pipe; cat pipe & unwinder report in -o pipe; wait"), SMALL);
    assert_eq!(scratch.run("unwinder report in -o /dev/fd/7 7> file; cat file"), SMALL);
}

#[test]
fn a_closed_pipe_is_quiet() {
    let scratch = Scratch::with(&[("in", &wide())]);
    for command in
        ["report in -f folded", "report in -f svg", "report in -f speedscope", "diff in in --json"]
    {
        scratch.run(&format!("unwinder {command} -o - 2> said | head -c 1"));
        assert!(!scratch.read("said").contains("rror"), "{}", scratch.read("said"));
    }
}

#[test]
fn a_failed_write_saves_the_recording_elsewhere_and_spares_the_other_outputs() {
    let scratch = scratch();
    let line = "mkdir spare; TMPDIR=$PWD/spare unwinder report in -o /dev/full -o good.folded";
    scratch.assert_refused(line, &["/dev/full", "No space", "saved as", "/spare/unwinder-"]);
    assert_eq!(scratch.run("unwinder report spare/* -o -"), SMALL);
    assert_eq!(scratch.read("good.folded"), SMALL);
}

#[test]
fn a_write_that_fails_halfway_leaves_the_old_file_whole() {
    let long_names = wide().replace("function", &"function".repeat(30));
    let scratch = Scratch::with(&[("in", &long_names), ("old.folded", "precious")]);
    let line = "trap '' XFSZ; ulimit -f 2000; TMPDIR=$PWD unwinder report in -o old.folded";
    scratch.assert_refused(line, &["old.folded", "too large", "saved as"]);
    assert_eq!(scratch.read("old.folded"), "precious");
    assert!(!scratch.names().iter().any(|name| name.ends_with(".tmp")));
}

#[test]
fn ones_own_symlink_is_followed_and_another_users_is_not() {
    let Some(()) = skip::required(root()) else { return };
    let scratch = Scratch::with(&[("in", SMALL), ("victim", "precious")]);
    for (target, link) in [("victim", "link.folded"), (".", "folder")] {
        symlink(target, scratch.path(link)).unwrap();
        lchown(scratch.path(link), Some(STRANGER), None).unwrap();
    }
    for output in ["link.folded", "folder/victim", "mine"] {
        let line = format!("ln -sf link.folded mine; unwinder report in -f folded -o {output}");
        scratch.assert_refused(&line, &["another user's symbolic link"]);
    }
    assert_eq!(scratch.read("victim"), "precious");
    scratch.run("ln -s victim own.folded; unwinder report in -o own.folded");
    assert!(scratch.read("victim") == SMALL && scratch.path("own.folded").is_symlink());
}

#[test]
fn under_sudo_an_output_belongs_to_the_caller() {
    let Some(()) = skip::required(root()) else { return };
    let scratch = scratch();
    scratch.run(&format!("SUDO_UID={STRANGER} SUDO_GID=77 unwinder report in -o a.svg"));
    let status = scratch.path("a.svg").metadata().unwrap();
    assert_eq!((status.uid(), status.gid()), (STRANGER, 77));
}
