//! Programs from PyPI, doing what they do in production.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use unwinder_testkit::command::output;
use unwinder_testkit::pythons::{self, Python};
use unwinder_testkit::{cache, checkout, packages};

use crate::recorded::Recorded;
use crate::session::{Session, record, words, workload};

const PACKAGES: &str = "cffi cython flask gevent gunicorn numba pandas pydantic pyinstaller";
/// How Flask reaches the page of `web.py`.
const PAGE: &str = "Flask.__call__ Flask.wsgi_app Flask.full_dispatch_request \
                    Flask.dispatch_request page run render *";

fn environment() -> Result<Python> {
    pythons::get("3.13")?.with_packages("real", &PACKAGES.split(' ').collect::<Vec<_>>())
}

/// One in which the workloads can import each other, and what lies in `more`.
fn session(more: &[&Path]) -> Session {
    let own = [checkout("tests/workloads"), checkout("tests/workloads/real")];
    let path = std::env::join_paths(own.iter().map(PathBuf::as_path).chain(more.iter().copied()));
    let session = Session::new().env("PYTHONPATH", path.unwrap().to_str().unwrap());
    let home = session.folder.path().display().to_string();
    session.env("HOME", &home).env("XDG_RUNTIME_DIR", &home)
}

/// The folder in which the shell `script` has built something from a workload, which is `$1`.
fn built(name: &str, source: &str, script: &str) -> Result<PathBuf> {
    let source = checkout("tests/workloads").join(source);
    let recipe = script.to_owned() + &fs::read_to_string(&source)?;
    cache::provide(&format!("programs/{name}"), &recipe, |folder| {
        fs::create_dir_all(folder)?;
        let mut shell = Command::new("sh");
        output(shell.args(["-ec", script, "sh"]).arg(&source).current_dir(folder)).map(drop)
    })
}

/// Whether the frames' names are those of `pattern`, in which `*` stands for any number of frames.
fn fits(frames: &[&str], pattern: &[&str]) -> bool {
    let name = |frame: &'_ str| match frame.rsplit_once(':') {
        Some((name, line)) if line.parse::<u32>().is_ok() => name.to_owned(),
        _ => frame.to_owned(),
    };
    match pattern {
        [] => frames.is_empty(),
        ["*", rest @ ..] => (0..=frames.len()).any(|skipped| fits(&frames[skipped..], rest)),
        [first, rest @ ..] => {
            frames.first().is_some_and(|frame| name(frame) == *first) && fits(&frames[1..], rest)
        }
    }
}

/// The whole recording is complete, and the hot samples fit `pattern`.
#[track_caller]
fn assert_true(recorded: &Recorded, pattern: &str) {
    let pattern: Vec<_> = pattern.split(' ').collect();
    recorded.assert_complete(0.995);
    // A sample can also fall on the way down to the leaf.
    recorded.assert_hot(0.99, |outline| {
        (1..=pattern.len()).any(|depth| fits(outline, &pattern[..depth]))
    });
    recorded.assert_hot(0.96, |outline| fits(outline, &pattern));
}

fn hot_processes(recorded: &Recorded) -> usize {
    recorded.hot().map(|stack| &stack.process).collect::<std::collections::BTreeSet<_>>().len()
}

#[test]
fn ordinary_work_is_complete() {
    for version in ["3.11", "3.13", "3.14"] {
        let recorded =
            record(&require!(python!(version).with_packages("numpy", &["numpy"])), "real_work.py");
        recorded.assert_complete(0.995);
    }
}

#[test]
fn a_matrix_product_has_complete_stacks() {
    let python = require!(python!("3.13").with_packages("numpy", &["numpy"]));
    let product = |session: Session| {
        let recorded = session.launch(&workload(&python, "matrix_product.py"));
        recorded.assert_hot_stack(&["<module>", "run", "work"]);
        recorded
    };
    // OpenBLAS picks its kernels by the CPU, and those for AVX-512 have unwind tables.
    product(Session::new());
    product(Session::new().env("OPENBLAS_CORETYPE", "Nehalem")).assert_kernel_used("prologue");
}

#[test]
fn gunicorn_with_workers_that_restart() {
    let python = require!(environment());
    let server = "real/gunicorn_main.py --bind fd://FD --workers 2 --max-requests 10 web:app";
    let command = [workload(&python, "real/load.py"), workload(&python, server)].concat();
    let recorded = session(&[]).launch(&command);
    let worker = "Arbiter.spawn_worker Worker.init_process SyncWorker.run";
    assert_true(&recorded, &format!("<module> * {worker} * {PAGE}"));
    assert!(hot_processes(&recorded) >= 6);
}

#[test]
fn a_gevent_server() {
    let python = require!(environment());
    let server = workload(&python, "real/gevent_server.py fd://FD");
    let recorded = session(&[]).launch(&[workload(&python, "real/load.py"), server].concat());
    assert_true(&recorded, &format!("[greenlet] * WSGIServer.handle WSGIHandler.handle * {PAGE}"));
}

#[test]
fn uwsgi_which_embeds_the_interpreter() {
    let python = require!(environment());
    // It holds a copy of this very release, whose extension modules it must load.
    let wanted = ["uwsgi=2.0.31=py313h8364f07_2", "python=3.13.11"];
    let prefix = require!(packages::conda("tools/uwsgi", &wanted));
    let libraries = PathBuf::from(python.print("sysconfig.get_path('purelib')").unwrap());
    let options = "--http-socket fd://FD --master --processes 2 --die-on-term --module web:app";
    let server = [vec![prefix.join("bin/uwsgi").display().to_string()], words(options)].concat();
    let command = [workload(&python, "real/load.py"), server].concat();
    let recorded = session(&[&libraries]).launch(&command).listing(&["uwsgi_request_wsgi"]);
    assert_true(&recorded, &format!("uwsgi_request_wsgi {PAGE}"));
}

#[test]
fn a_multiprocessing_pool_with_each_way_to_start() {
    let work = "BaseProcess._bootstrap BaseProcess.run worker mapstar task run squares";
    // A forked worker goes on from the stack of the thread that forked it.
    for (method, start) in [
        ("fork", "* Popen._launch"),
        ("spawn", "<module> spawn_main _main"),
        ("forkserver", "<module> main _serve_one _main"),
    ] {
        let command = workload(&python!("3.13"), &format!("real/pool.py {method}"));
        let recorded = session(&[]).launch(&command);
        assert_true(&recorded, &format!("{start} {work}"));
        assert!(hot_processes(&recorded) >= 6, "{method}");
    }
}

#[test]
fn pandas() {
    let recorded = session(&[]).launch(&workload(&require!(environment()), "real/tables.py"));
    assert_true(&recorded, "<module> run analyse *");
    let is_under = |library: &str, caller: &str| {
        let mut with = recorded.hot().map(|stack| stack.frames.join(";"));
        with.any(|stack| stack.split_once(caller).is_some_and(|(_, rest)| rest.contains(library)))
    };
    assert!(is_under("(parsers.cpython", "read_csv (") && is_under("(aggregations.", "median ("));
}

#[test]
fn a_cython_module() {
    let python = require!(environment());
    let (executable, headers) = (python.executable.display(), python.config("INCLUDEPY").unwrap());
    let script = format!(
        "'{executable}' -m cython \"$1\" -o compiled.c
         cc -O2 -shared -fPIC -I '{headers}' compiled.c -o compiled.so"
    );
    let module = built("cython", "real/compiled.pyx", &script).unwrap();
    let recorded = session(&[&module]).launch(&workload(&python, "real/cython_callback.py"));
    let recorded = recorded.listing(&["each"]);
    assert_true(&recorded, "<module> run work each visit checksum");
}

#[test]
fn pydantic_core() {
    let recorded = session(&[]).launch(&workload(&require!(environment()), "real/validation.py"));
    assert_true(&recorded, "<module> run work BaseModel.model_validate_json *");
    assert!(recorded.hot_share("(_pydantic_core.") > 0.5 && recorded.hot_share("checksum") > 0.1);
    for stack in recorded.hot().map(|stack| stack.frames.join(";")) {
        if let Some((callers, _)) = stack.split_once("Order.check (") {
            let (_, between) = callers.split_once("model_validate_json (").unwrap();
            assert!(between.contains("(_pydantic_core."), "{stack}");
        }
    }
}

#[test]
fn numba() {
    let recorded = session(&[]).launch(&workload(&require!(environment()), "real/numba_kernel.py"));
    assert_true(&recorded, "<module> run work [anon] *");
}

#[test]
fn a_cffi_callback() {
    let command = workload(&require!(environment()), "real/cffi_callback.py");
    assert_true(&session(&[]).launch(&command), "<module> run main sort_rows compare checksum");
}

#[test]
fn a_pyinstaller_bundle() {
    let python = require!(environment());
    let script = format!(
        "PYINSTALLER_CONFIG_DIR=$PWD '{}' -m PyInstaller --onefile \"$1\"",
        python.executable.display()
    );
    let bundle = built("pyinstaller", "callback.py", &script).unwrap().join("dist/callback");
    let recorded = Session::new().launch(&[bundle.display().to_string()]);
    assert_true(&recorded, "<module> run main sort_rows compare checksum");
}

/// Builds and records a program that is not Python. All of its own frames are listed.
fn record_native(source: &str, compiler: &str) -> Recorded {
    let script = format!("{compiler} -o program \"$1\"");
    let folder = built(source, &format!("real/{source}"), &script).unwrap();
    Session::new().launch(&[folder.join("program").display().to_string()])
}

#[test]
fn a_cpp_program() {
    let recorded = record_native("sorting.cc", "c++ -O2").listing(&["shop::repeat"]);
    assert_true(&recorded, "_start main shop::repeat *");
    assert!(recorded.hot_share("shop::Sorter::work") > 0.8);
}

#[test]
fn a_rust_program() {
    let recorded = record_native("counting.rs", "rustc -O --edition 2024");
    assert_true(&recorded, "* counting::work counting::count_words *");
}

#[test]
fn a_go_program() {
    let go = require!(packages::conda("go", &["go-nocgo"])).join("bin/go");
    let settings = "GOCACHE=$PWD/cache GOTOOLCHAIN=local CGO_ENABLED=0";
    let recorded = record_native("hashing.go", &format!("{settings} '{}' build", go.display()));
    // The thread also runs Go's scheduler and allocator, on a stack of their own.
    let is_runtime = |outline: &[&str]| outline.iter().all(|frame| frame.starts_with("runtime."));
    let work = ["runtime.goexit.abi0", "*", "main.work", "main.digest", "*"];
    recorded.assert_complete(0.99);
    recorded.assert_hot(0.99, |outline| fits(outline, &work) || is_runtime(outline));
    recorded.assert_hot(0.9, |outline| fits(outline, &work));
}
