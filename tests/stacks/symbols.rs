//! Native names: stripped files, separate debug files, inlined functions and lines.

use std::fs;

use unwinder_testkit::command::output;
use unwinder_testkit::{checkout, native};

use crate::session::{Session, words, workload};

/// A session whose `libcases.so` is stripped, after which `script` has run beside it.
fn stripped(script: &str) -> Session {
    let session = Session::new();
    let prepare = format!(
        "cp $NATIVE/libcases.so $NATIVE/libtiny.so . && mkdir debug && objcopy --only-keep-debug libcases.so cases.debug && strip libcases.so && {script}"
    );
    output(&mut session.command(&["sh".into(), "-c".into(), prepare])).unwrap();
    let folder = session.path("").display().to_string();
    session.env("NATIVE", &folder).options("--debug-dir debug")
}

fn allocating(name: &str) -> [&str; 6] {
    ["<module>", "run", "work", "with_alloca", name, "checksum"]
}

#[test]
fn a_function_without_a_symbol_is_named_by_its_start() {
    let symbols = output(
        Session::new().command(&words("nm")).arg(native::libraries().unwrap().join("libcases.so")),
    )
    .unwrap();
    let address = symbols.lines().find_map(|line| line.strip_suffix(" t allocating")).unwrap();
    let name = format!("0x{}", address.trim_start_matches('0'));
    let foreign_link = "objcopy --remove-section .note.gnu.build-id --add-gnu-debuglink cases.debug libcases.so && echo >> cases.debug";
    for script in ["true", foreign_link] {
        stripped(script)
            .launch(&workload(&python!("3.13"), "native_case.py with_alloca"))
            .assert_hot_stack(&allocating(&name));
    }
}

#[test]
fn a_separate_debug_file_is_found_by_link_and_by_build_id() {
    let by_link =
        "objcopy --remove-section .note.gnu.build-id --add-gnu-debuglink cases.debug libcases.so";
    let by_id = "id=$(readelf -n libcases.so | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p') && install -D cases.debug debug/.build-id/$id.debug";
    for script in [by_link, by_id] {
        stripped(script)
            .launch(&workload(&python!("3.13"), "native_case.py with_alloca"))
            .assert_hot_stack(&allocating("allocating"));
    }
}

#[test]
fn native_lines_expand_inlined_calls() {
    let source = fs::read_to_string(checkout("tests/workloads/native/cases.c")).unwrap();
    let line = |comment: &str| source.lines().position(|line| line.contains(comment)).unwrap() + 1;
    let recorded = Session::new()
        .options("--native-lines")
        .launch(&workload(&python!("3.13"), "native_case.py with_inlined_call"));
    let outer = format!("with_inlined_call (libcases.so cases.c:{})", line("the outer call"));
    let inner = format!("inlined (libcases.so cases.c:{})_[i]", line("the inlined call"));
    let commonest = recorded.hot().max_by_key(|stack| stack.count).unwrap();
    assert_eq!(commonest.frames[commonest.frames.len() - 3..][..2], [outer, inner.clone()]);
    assert!(recorded.hot_share(&inner) >= 0.99);
}

#[test]
fn a_library_with_garbage_for_unwind_tables_keeps_the_python_stack() {
    let garbage = "objcopy --dump-section .eh_frame=table libcases.so && tr '\\1-\\77' '\\101-\\177' < table > garbage && objcopy --update-section .eh_frame=garbage libcases.so";
    let recorded = stripped(garbage).launch(&workload(&python!("3.13"), "native_case.py checksum"));
    recorded
        .hiding("[incomplete: no-unwind-info]")
        .assert_hot_stack(&["<module>", "run", "work", "checksum"]);
}

#[test]
fn cython_functions_have_their_python_names_and_lines() {
    let python = require!(python!("3.13").with_packages("cython", &["cython"]));
    let session = Session::new();
    let include = python.config("INCLUDEPY").unwrap();
    let build = format!(
        "cp $NATIVE/shapes.pyx . && {} -m cython -3 shapes.pyx && cc -O2 -g -shared -fPIC -I{include} shapes.c -o shapes.so",
        python.executable.display()
    );
    output(&mut session.command(&["sh".into(), "-c".into(), build])).unwrap();
    let command = workload(&python, "cython_case.py");
    assert!(session.launch(&command).hot_share("Circle.area (shapes.so)") >= 0.98);
    let recorded = session.options("--native-lines").launch(&command);
    assert!(recorded.hot_share("Circle.area (shapes.so shapes.pyx:9)") >= 0.98);
    assert!(recorded.hot_share("spin (shapes.so shapes.pyx:3)") >= 0.98);
}
