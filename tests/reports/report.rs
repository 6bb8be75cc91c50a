//! `report` on good files of every kind.

use crate::scratch::{FOLDED, PERF_TEXT, Scratch, assert_mentions, gzip};

#[test]
fn folded_text_converts_to_itself() {
    let scratch = Scratch::with(&[("in", FOLDED)]);
    assert_eq!(scratch.run("unwinder report in --frames all -o -"), FOLDED);
}

#[test]
fn every_view_comes_back_from_pprof() {
    let scratch = Scratch::with(&[("in", PERF_TEXT)]);
    scratch.run("unwinder report in --frames python -o saved.pb.gz");
    for view in ["mixed", "all", "python", "native"] {
        let [direct, saved] = ["in", "saved.pb.gz"].map(|file| {
            scratch.run(&format!("unwinder report {file} --frames {view} --by thread -o -"))
        });
        assert_eq!(saved, direct);
    }
}

#[test]
fn perf_text_gives_python_frames_after_the_eval_loop_and_marks_short_stacks() {
    let expected = "\
[incomplete: perf];[unknown];[unknown] (libblas.so.3) 1
_start (python3.13);__libc_start_main (libc.so.6);Py_BytesMain (python3.13);[trampoline];\
_PyEval_EvalFrameDefault (python3.13);main (/app/my shop.py);deflate (libz.so.1);\
deflate_slow (libz.so.1);fill_window (libz.so.1)_[i] 6
start_thread (libc.so.6);read (libc.so.6);vfs_read_[k] 3
";
    assert_eq!(
        Scratch::with(&[("in", PERF_TEXT)]).run("unwinder report in --frames all -o -"),
        expected
    );
}

#[test]
fn perf_text_of_several_events_counts_the_first_and_says_so() {
    let text = "  app 1 1.0: 5 cycles:  4010 work+0x1 (/app)\n  app 1 1.1: 5 faults:  4020 touch (/app)\n\
                app 1 1.2: PERF_RECORD_LOST lost 12\n";
    let table = Scratch::with(&[("in", text)]).run("unwinder report in -f text");
    assert_mentions(&table, &["cycles only", "1 sample,", "12 lost", "work (app)"]);
    assert!(!table.contains("touch"), "{table}");
}

#[test]
fn the_folded_text_of_py_spy_keeps_its_kinds() {
    let text = "process 7:\"python a.py\";thread (7): MainThread;<module> (a.py:9);f (lib/b.py);\
                deflate (deflate.c:980);0x7f12 (libz.so.1) 4\n 2\n";
    let scratch = Scratch::with(&[("in", text)]);
    let python = "[no stack] 2\nprocess 7:\"python a.py\";thread (7): MainThread;<module> (a.py:9);f (lib/b.py) 4\n";
    assert_eq!(scratch.run("unwinder report in --frames python -o -"), python);
    assert_mentions(&scratch.run("unwinder report in -o -"), &[text.lines().next().unwrap()]);
}

#[test]
fn the_folded_text_of_stackcollapse_perf_gives_python_frames() {
    let text = "python;py::main:/a.py;_PyEval_EvalFrameDefault.cold;PyObject_Vectorcall;[libz.so.1];read_[k] 3\n";
    let mixed = "python;main (/a.py);[unknown] (libz.so.1);read_[k] 3\n";
    assert_eq!(Scratch::with(&[("in", text)]).run("unwinder report in -o -"), mixed);
}

#[test]
fn how_a_file_was_saved_makes_no_difference() {
    let utf16 =
        |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [FOLDED, PERF_TEXT] {
        let scratch = Scratch::with(&[("plain", text)]);
        let expected = scratch.run("unwinder report plain --frames all -o -");
        let (head, tail) = text.as_bytes().split_at(text.len() / 2);
        let variants: [Vec<u8>; 9] = [
            format!("\u{feff}{text}").into(),
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            format!("\n\n{}", text.replace('\n', " \n\n")).into(),
            text.replace('\t', "    ").into(),
            text.trim_end().into(),
            utf16(text),
            gzip(text.as_bytes()),
            [gzip(head), gzip(tail)].concat(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            scratch.write("variant", variant);
            for line in ["unwinder report variant", "cat variant | unwinder report -"] {
                assert_eq!(
                    scratch.run(&format!("{line} --frames all -o -")),
                    expected,
                    "variant {index}"
                );
            }
        }
    }
}

#[test]
fn files_of_different_formats_are_merged() {
    let scratch = Scratch::with(&[("a", "main;f 2\nmain;g 1\n"), ("b", "main;f 5\n")]);
    scratch.run("unwinder report b -o b.pprof && gunzip < b.pprof > unpacked");
    assert_eq!(scratch.run("unwinder report a b.pprof unpacked -o -"), "main;f 12\nmain;g 1\n");
}

#[test]
fn a_pprof_of_times_alone_becomes_counts_and_is_not_merged_with_another_mode() {
    let types =
        b"\x0a\x04\x08\x01\x10\x02\x5a\x04\x08\x01\x10\x02\x32\x00\x32\x04wall\x32\x0cmilliseconds";
    let locations = b"\x22\x04\x08\x01\x18\x10\x22\x04\x08\x02\x18\x20";
    let thirty_and_twenty = b"\x12\x04\x08\x01\x10\x1e\x12\x04\x08\x02\x10\x14";
    let scratch = Scratch::with(&[("cpu", PERF_TEXT)]);
    scratch.write("wall", [&types[..], locations, thirty_and_twenty].concat());
    assert_eq!(scratch.run("unwinder report wall -o -"), "0x10 3\n0x20 2\n");
    assert_eq!(scratch.json("unwinder diff wall wall --json")["after"]["seconds"], 0.05);
    scratch.assert_refused("unwinder report wall cpu -o -", &["wall time", "cpu time"]);
}

#[test]
fn the_text_table_counts_a_recursive_function_once() {
    let table =
        Scratch::with(&[("in", "main;f;f;f 3\nmain;f;g 1\n")]).run("unwinder report in -f text");
    let rows: Vec<_> =
        table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect();
    assert_mentions(&rows.join("\n"), &["75.0% 100.0% 3 f\n25.0% 25.0% 1 g", "0.0% 100.0% 0 main"]);
}
