//! Each build in each of its modes.

use std::fs;

use unwinder_testkit::pythons::{self, Python};
use unwinder_testkit::skip;

use crate::recorded::Recorded;
use crate::session::{Session, record, workload};

const CALLBACK: [&str; 6] = ["<module>", "run", "main", "sort_rows", "compare", "checksum"];
const PURE: [&str; 4] = ["<module>", "run", "rank", "crunch"];

#[derive(Clone, Copy)]
enum Mode {
    Plain,
    Perf,
    PerfJit,
    Jit,
    JitAndPerf,
}

/// With trampolines, one stands before each Python frame.
pub fn with_trampolines<'a>(truth: &[&'a str]) -> Vec<&'a str> {
    let is_native = |name| ["sort_rows", "checksum"].contains(name);
    truth
        .iter()
        .flat_map(|name| if is_native(name) { vec![*name] } else { vec!["[trampoline]", name] })
        .collect()
}

fn assert_jit(recorded: &Recorded, python: &Python, truth: &[&str]) {
    recorded
        .assert_hot(0.99, |outline| outline.strip_suffix(&["[jit]"]).unwrap_or(outline) == truth);
    assert!(recorded.hot_share("[jit]") > 0.8, "{:#?}", recorded.hot_outlines());
    let in_jit =
        || recorded.hot().filter(|stack| stack.frames.iter().any(|frame| frame == "[jit]"));
    let is_leaf =
        |stack: &crate::recorded::Stack| stack.frames.last().is_some_and(|leaf| leaf == "[jit]");
    assert!(
        in_jit().any(is_leaf) && !in_jit().all(is_leaf),
        "JIT code is met at the leaf and under helpers"
    );
    recorded.assert_kernel_used(if python.minor() >= 15 {
        "frame_pointer"
    } else {
        "jit_recovery"
    });
}

fn assert_cell(python: &Python, mode: Mode) {
    let with_jit = |line| Session::new().env("PYTHON_JIT", "1").launch(&workload(python, line));
    // A build that was made without libffi has no ctypes.
    let (line, truth) = match python.print("__import__('ctypes').__name__") {
        Ok(_) => ("callback.py", &CALLBACK[..]),
        Err(_) => ("pure.py", &PURE[..]),
    };
    match mode {
        Mode::Plain => {
            let recorded = record(python, line);
            recorded.assert_hot_stack(truth);
            assert!(recorded.stat("/kernel_steps/dwarf") > recorded.stat("/samples"));
            Session::new().attach(&workload(python, "pure.py --wait")).assert_hot_stack(&PURE);
        }
        Mode::Perf | Mode::PerfJit => {
            let (option, method) = match mode {
                Mode::Perf => ("perf", "trampoline_template"),
                _ => ("perf_jit", "trampoline_jitdump"),
            };
            let recorded = record(python, &format!("-X {option} {line}"));
            recorded.assert_hot_stack(&with_trampolines(truth));
            recorded.assert_kernel_used(method);
        }
        Mode::Jit => {
            assert_jit(&with_jit("pure.py"), python, &PURE);
            let attached =
                Session::new().env("PYTHON_JIT", "1").attach(&workload(python, "pure.py --wait"));
            assert_jit(&attached, python, &PURE);
        }
        Mode::JitAndPerf => {
            assert_jit(&with_jit("-X perf pure.py"), python, &with_trampolines(&PURE))
        }
    }
}

macro_rules! matrix {
    ($($need:ident $test:ident $build:literal: $($cell:ident $mode:ident),+;)+) => {$(
        mod $test {
            use super::*;
            $(#[test]
            fn $cell() {
                if let Some(python) = skip::$need(pythons::get($build)) {
                    assert_cell(&python, Mode::$mode);
                }
            })+
        }
    )+};
}

matrix! {
    required v3_8 "3.8": plain Plain;
    required v3_9 "3.9": plain Plain;
    required v3_10 "3.10": plain Plain;
    required v3_11 "3.11": plain Plain;
    required v3_12 "3.12": plain Plain, perf Perf;
    required v3_13_5 "3.13.5": plain Plain, perf Perf, perf_jit PerfJit, jit Jit, jit_and_perf JitAndPerf;
    required v3_13 "3.13": plain Plain, perf Perf, perf_jit PerfJit, jit Jit, jit_and_perf JitAndPerf;
    required v3_13t "3.13t": plain Plain, perf Perf, perf_jit PerfJit;
    required v3_14_0 "3.14.0": plain Plain, perf Perf, perf_jit PerfJit, jit Jit;
    required v3_14 "3.14": plain Plain, perf Perf, perf_jit PerfJit, jit Jit;
    required v3_14t "3.14t": plain Plain, perf Perf, perf_jit PerfJit;
    required v3_15 "3.15": plain Plain, perf Perf, perf_jit PerfJit, jit Jit;
    required debian "debian": plain Plain;
    required debian_debug "debian-debug": plain Plain;
    required stripped "3.14-stripped": plain Plain, perf Perf, perf_jit PerfJit, jit Jit;
    required shared "3.14-shared": plain Plain, perf Perf, perf_jit PerfJit, jit Jit;
    required dlopened "3.14-dlopen": plain Plain, perf Perf, jit Jit;
    required bolt "3.14-bolt": plain Plain, perf Perf, perf_jit PerfJit, jit Jit;
    required bolt_stripped "3.14-bolt-stripped": plain Plain, perf Perf, jit Jit;
    required shared_bolt "3.14-shared-bolt": plain Plain, perf Perf, jit Jit;
    required bolt_relocated "debian-bolt-relocated": plain Plain;
    required bolt_relocated_stripped "debian-bolt-relocated-stripped": plain Plain;
    optional musl "3.13-musl": plain Plain;
    optional shared_bolt_relocated "3.13-shared-bolt-relocated": plain Plain, perf Perf;
    optional pyenv_3_8 "pyenv-3.8": plain Plain;
    optional pyenv_3_10 "pyenv-3.10": plain Plain;
    optional pyenv_3_12 "pyenv-3.12": plain Plain, perf Perf;
    optional pyenv_3_13 "pyenv-3.13": plain Plain, perf Perf, perf_jit PerfJit;
    optional uv "uv": plain Plain;
}

#[test]
fn the_parts_that_bolt_splits_off_carry_their_functions_names() {
    for build in ["3.14-bolt", "debian-bolt-relocated"] {
        let recorded = record(&python!(build), "alternation.py");
        let frames = || {
            recorded
                .hot()
                .flat_map(|stack| &stack.frames)
                .filter(|frame| frame.ends_with("(python)"))
        };
        assert_eq!(
            frames().find(|frame| frame.starts_with("0x") || frame.contains(['.', '/'])),
            None,
            "{build}"
        );
        assert!(frames().any(|frame| frame.starts_with("min_max")), "{build}");
    }
}

/// A copy of 3.15 under another name, which says that it is 3.`minor`.
fn as_later_version(session: &Session, python: &Python, minor: u8, damage: bool) -> Vec<String> {
    let mut bytes = fs::read(&python.executable).unwrap();
    let is_table = |window: &[u8]| window.starts_with(b"xdebugpy") && window[10..12] == [15, 3];
    let table = bytes.windows(12).position(is_table).unwrap();
    bytes[table + 10] = minor;
    if damage {
        bytes.copy_within(table + 64..table + 800, table + 72);
    }
    fs::write(session.path("renamed"), bytes).unwrap();
    let home = python.print("sys.base_prefix").unwrap();
    // Through a shell, as another test's child may still hold the new file open for writing.
    let script = format!("install renamed service && PYTHONHOME={home} exec ./service \"$@\"");
    [vec!["sh".into(), "-c".into(), script, "sh".into()], workload(python, "pure.py").split_off(1)]
        .concat()
}

#[test]
fn a_later_version_is_read_through_its_debug_offsets_whatever_its_file_is_called() {
    let session = Session::new();
    session
        .launch(&as_later_version(&session, &python!("3.15"), 16, false))
        .assert_hot_stack(&PURE);
}

#[test]
fn a_later_version_whose_debug_offsets_moved_gives_native_stacks_and_one_warning() {
    let session = Session::new();
    let recorded = session.launch(&as_later_version(&session, &python!("3.15"), 16, true));
    assert_eq!(recorded.stderr.matches("CPython 3.16").count(), 1, "{}", recorded.stderr);
    let eval = "_PyEval_EvalFrameDefault";
    recorded.listing(&[eval, "builtin_sorted"]).assert_hot_stack(&[eval, "builtin_sorted", eval]);
}
