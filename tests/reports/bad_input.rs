//! Files that are cut, foreign or made to do harm.

use crate::scratch::{FOLDED, PERF_TEXT, Scratch, gzip};

/// Refused within 1 GB of memory and a minute of CPU time, with no output left behind.
#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, words: &[&str]) {
    let scratch = Scratch::with(&[]);
    scratch.write("suspect.dat", content);
    let line = "ulimit -v 1000000 -t 60; unwinder report suspect.dat -o out.svg";
    let said = scratch.assert_refused(line, &[&["suspect.dat"], words].concat());
    assert!(said.len() < 500 && !said.contains('\u{1b}'), "{said}");
    assert_eq!(scratch.names(), ["suspect.dat"]);
}

/// Gzip of `head`, then 4 GiB of `unit` over and over.
fn bomb(head: &[u8], unit: &[u8]) -> Vec<u8> {
    [gzip(head), gzip(&unit.repeat((4 << 20) / unit.len())).repeat(1024)].concat()
}

/// A sample type of `samples` and `count`, and the strings for it.
const PPROF_HEAD: &[u8] = b"\x0a\x04\x08\x01\x10\x02\x32\x00\x32\x07samples\x32\x05count";

#[test]
fn cut_text_is_refused_with_its_line() {
    assert_refused(&FOLDED[..FOLDED.find("deflate").unwrap()], &["line 2", "cut short"]);
    assert_refused(&PERF_TEXT[..PERF_TEXT.find("libz.so").unwrap()], &["line 7", "cut short"]);
}

#[test]
fn cut_pprof_and_gzip_are_refused_with_the_byte() {
    assert_refused(&PPROF_HEAD[..20], &["byte 17", "cut short"]);
    assert_refused(&gzip(FOLDED.as_bytes())[..200], &["byte", "cut short"]);
}

#[test]
fn pprof_that_refers_to_nothing_is_refused() {
    let sample = b"\x12\x04\x08\x09\x10\x01";
    assert_refused([PPROF_HEAD, sample].concat(), &["byte 24", "no location 9"]);
}

#[test]
fn a_heap_profile_is_not_taken_for_time() {
    let heap = b"\x0a\x04\x08\x01\x10\x02\x32\x00\x32\x0binuse_space\x32\x05bytes";
    assert_refused(heap, &["inuse_space", "not samples or time"]);
}

#[test]
fn foreign_files_are_refused_with_the_formats_that_can_be_read() {
    assert_refused("Dear \u{1b}[31mreader,\n", &["line 1", "not a profile", "perf.data"]);
    assert_refused("{\"shared\": {}}\n", &["JSON"]);
    assert_refused("<!doctype html>\n", &["HTML"]);
    assert_refused(b"\x7fELF\x02\x01\x01\0\0", &["binary"]);
    assert_refused("", &["no samples"]);
}

#[test]
fn a_count_that_is_not_a_whole_number_is_refused() {
    for count in ["-3", "2.5", "1.000", "1,000", "1e3"] {
        assert_refused(format!("main 1\nmain;f {count}\n"), &["line 2", "whole number"]);
    }
    assert_refused("main 99999999999999999999\n", &["limit", "samples"]);
}

#[test]
fn a_missing_file_and_a_folder_are_named() {
    let scratch = Scratch::with(&[]);
    scratch.assert_refused("unwinder report absent -f text", &["absent", "No such file"]);
    scratch.assert_refused("mkdir folder; unwinder diff folder folder", &["folder", "directory"]);
}

#[test]
fn gzip_bombs_are_refused() {
    assert_refused(bomb(b"", b"\0"), &["binary"]);
    assert_refused(bomb(b"", b"a"), &["limit", "bytes in a line"]);
    assert_refused(bomb(b"main 1\n", b"\n"), &["limit", "gzip"]);
    assert_refused(bomb(PPROF_HEAD, b"\x12\x00"), &["limit", "gzip"]);
}

#[test]
fn absurd_depths_and_tables_are_refused() {
    assert_refused(format!("{} 1\n", "f;".repeat(70_000)), &["line 1", "65,536 frames"]);
    assert_refused([PPROF_HEAD, &b"\x32\x00".repeat(3_000_000)].concat(), &["limit", "strings"]);
}

#[test]
fn the_deepest_stack_and_the_longest_name_are_written_in_every_format() {
    let text = format!("{}{} 1\n", "f;".repeat(65_535), "n".repeat(100_000));
    let scratch = Scratch::with(&[("in", &text)]);
    scratch.run(
        "unwinder report in -o a.html -o a.svg -o a.pprof -o a.speedscope.json -o a.firefox.json",
    );
    let back = scratch.run("unwinder report a.pprof -o -");
    assert!(back.ends_with("nnn… 1\n") && back.matches(';').count() == 65_535);
}

#[test]
fn names_that_are_not_utf_8_or_hold_escape_codes_are_made_printable() {
    let scratch = Scratch::with(&[]);
    scratch.write("in", b"caf\xe9;\x1b[2Jwipe 3\n");
    assert_eq!(scratch.run("unwinder report in -o -"), "caf\u{fffd};\u{fffd}[2Jwipe 3\n");
    assert!(!scratch.run("unwinder report in -f text; unwinder diff in in").contains('\u{1b}'));
}
