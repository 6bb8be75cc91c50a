//! What `--frames`, `--by` and `--no-lines` show.

use crate::scratch::{FOLDED, PERF_TEXT, Scratch};

/// Frames are joined by spaces. `name@` is in the interpreter, `name@z` in `libz.so`, and `name:` is
/// Python. Returns the names that the view keeps.
fn view(frames: &str, stack: &str) -> String {
    let spell = |frame: &str| match (frame.split_once('@'), frame.strip_suffix(':')) {
        (Some((name, "")), _) => format!("{name} (python3.14)"),
        (Some((name, library)), _) => format!("{name} (lib{library}.so)"),
        (None, Some(name)) => format!("{name} (/a.py:1)"),
        (None, None) => frame.replace('+', " "),
    };
    let stack: Vec<_> = stack.split(' ').map(spell).collect();
    let text =
        format!("{} 7\n[task: other];_PyEval_EvalFrameDefault (python3.14) 1\n", stack.join(";"));
    let shown =
        Scratch::with(&[("in", &text)]).run(&format!("unwinder report in --frames {frames} -o -"));
    let shown = shown.lines().find_map(|line| line.strip_suffix(" 7")).unwrap();
    shown.split(';').map(|frame| frame.split(" (").next().unwrap()).collect::<Vec<_>>().join(" ")
}

const START: &str = "_start@ __libc_start_main@c 0x271d0@c Py_BytesMain@ pymain_run_python@";
const EVAL: &str = "_PyEval_EvalFrameDefault@";

#[test]
fn mixed_hides_start_up_and_calls_but_keeps_work() {
    let stack = format!(
        "{START} {EVAL} main: method_vectorcall_O@ list_sort@ slot_tp_richcompare@ [trampoline] {EVAL} \
         _TAIL_CALL_CALL@ less: _PyJIT_Entry@ [jit] PyObject_Malloc@ gc_collect_main@ page_fault_[k]"
    );
    let kept = "main list_sort less [jit] PyObject_Malloc gc_collect_main page_fault_[k]";
    assert_eq!(view("mixed", &stack), kept);
}

#[test]
fn mixed_keeps_a_call_helper_of_another_library() {
    let stack = format!("{EVAL} main: ufunc_generic_vectorcall@numpy");
    assert_eq!(view("mixed", &stack), "main ufunc_generic_vectorcall");
}

#[test]
fn mixed_hides_unnamed_interpreter_frames_only_on_the_way_to_python() {
    let stack = format!("0x10@ 0x11@c 0x12@ {EVAL} outer: 0x20@ 0x30@z {EVAL} inner: 0x40@");
    assert_eq!(view("mixed", &stack), "outer 0x30 inner 0x40");
}

#[test]
fn mixed_keeps_a_program_that_embeds_python() {
    for host in ["@host", "@"] {
        let stack =
            format!("_start{host} main{host} serve{host} PyRun_File@ run_file@ {EVAL} app:");
        assert_eq!(view("mixed", &stack), "_start main serve app");
    }
}

#[test]
fn mixed_leaves_another_program_alone() {
    let stack = "_start@app __libc_start_main@c main@app 0x10@app call_function@app";
    assert_eq!(view("mixed", stack), view("all", stack));
}

#[test]
fn marks_and_labels_stay_in_every_view() {
    let stack = format!("[incomplete:+merge] [task:+fetch] {EVAL} get: recv@c");
    assert_eq!(view("mixed", &stack), "[incomplete: merge] [task: fetch] get recv");
    assert_eq!(view("python", &stack), "[incomplete: merge] [task: fetch] get");
    assert_eq!(
        view("native", &stack),
        "[incomplete: merge] [task: fetch] _PyEval_EvalFrameDefault recv"
    );
}

#[test]
fn a_stack_that_a_view_empties_keeps_its_samples() {
    assert_eq!(view("python", START), "[no Python frame]");
    assert_eq!(view("native", "main:"), "[no native frame]");
    assert_eq!(view("mixed", "PyObject_Call@"), "[interpreter]");
}

#[test]
fn no_lines_joins_the_lines_of_a_function() {
    let shown =
        Scratch::with(&[("in", FOLDED)]).run("unwinder report in --frames python --no-lines -o -");
    assert!(shown.contains(";main (/app/shop.py);save (/app/shop.py) 190\n"), "{shown}");
}

#[test]
fn by_adds_a_root_for_the_process_and_one_for_the_thread() {
    let shown =
        Scratch::with(&[("in", PERF_TEXT)]).run("unwinder report in --by thread,process -o -");
    assert!(
        shown.contains("[process: python 400];[thread: io pool 2 401];start_thread"),
        "{shown}"
    );
}
