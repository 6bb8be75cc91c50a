//! Runs a broad part of CPython's own tests twice, plain and sampled, and compares the outcomes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use unwinder_testkit::command::output;
use unwinder_testkit::pythons::Python;
use unwinder_testkit::{cache, packages};

use crate::meter::Binary;

const COMPLETE_SHARE: f64 = 0.999;
/// The language, tracing, threads, processes, C callbacks and the C modules.
const MODULES: &str = "array ast asyncgen asyncio.test_locks asyncio.test_taskgroups \
    asyncio.test_tasks builtin bytes bz2 call class cmd_line_script codecs collections \
    compile concurrent_futures.test_thread_pool contextlib coroutines cprofile csv ctypes \
    dataclasses decimal deque descr dict dis enum exceptions fork1 frame functools gc generators \
    hashlib heapq importlib itertools json list long lzma marshal math memoryview mmap monitoring \
    ordered_dict patma pickle queue random re set sort sqlite3 str struct sys sys_setprofile \
    sys_settrace thread threading threading_local traceback typing weakref zlib";
const LIST_OUTCOMES: &str = "
import sys, xml.etree.ElementTree as tree
for case in tree.parse(sys.argv[1]).iter('testcase'):
    marks = [part.tag for part in case if part.tag in ('error', 'failure', 'skipped')]
    print(*marks[:1] or ['passed'], repr(case.get('name')))";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binary: Binary,
    /// Turn the JIT on
    #[arg(long)]
    jit: bool,
    /// Keep the recording, as pprof
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Such as json or threading [default: about sixty]
    modules: Vec<String>,
}

struct Suite<'a> {
    folder: &'a Path,
    python: Python,
    modules: Vec<String>,
    jit: bool,
}

pub fn main(mut args: Args) -> Result<()> {
    let binary = args.binary.path()?;
    let folder = tempfile::tempdir()?;
    if args.modules.is_empty() {
        args.modules = MODULES.split_whitespace().map(str::to_owned).collect();
    }
    let modules = args.modules.iter().map(|name| format!("test_{name}")).collect();
    let python = python_with_tests()?;
    let suite = Suite { folder: folder.path(), python, modules, jit: args.jit };
    let mut record = Command::new(binary);
    let recording = args.output.map_or(Ok("suite.pb.gz".into()), std::path::absolute)?;
    record.args(["record", "--as-root", "-r", "997", "--stats", "stats.json", "-o"]).arg(recording);
    let sampled = suite.outcomes(record.args(["--", "env"]))?;
    let stats: serde_json::Value =
        serde_json::from_slice(&fs::read(suite.folder.join("stats.json"))?)?;
    let count = |key: &str| stats[key].as_f64().context("no count of samples");
    // Some tests recurse until the interpreter refuses, far past the frames that a sample holds.
    let too_deep = stats["incomplete"]["too-deep"].as_f64().unwrap_or(0.0);
    let share = count("complete")? / (count("samples")? - too_deep);
    println!(
        "{} samples, {} lost; incomplete: {}",
        stats["samples"], stats["lost"], stats["incomplete"]
    );
    let of_all = count("complete")? / count("samples")?;
    println!("{:.3}% complete; {:.3}% without too-deep", 100.0 * of_all, 100.0 * share);
    let plain = suite.outcomes(&mut Command::new("env"))?;
    for outcome in ["passed", "skipped", "failure", "error"] {
        let count =
            |all: &BTreeSet<String>| all.iter().filter(|it| it.starts_with(outcome)).count();
        println!("{outcome:8} {:6} plain {:6} sampled", count(&plain), count(&sampled));
    }
    plain.difference(&sampled).for_each(|outcome| println!("only plain:   {outcome}"));
    sampled.difference(&plain).for_each(|outcome| println!("only sampled: {outcome}"));
    ensure!(plain.iter().any(|outcome| outcome.starts_with("passed")), "no test passed");
    ensure!(plain == sampled, "the outcomes differ");
    ensure!(share >= COMPLETE_SHARE, "too few stacks are complete");
    Ok(())
}

/// conda-forge's build lacks the tests, and Debian 13's source is of the same release.
fn python_with_tests() -> Result<Python> {
    let source = packages::debian_source("python3.13", "trixie")?;
    let prefix = packages::conda("pythons/suite", &["python=3.13.5"])?;
    cache::provide("pythons/suite/lib/python3.13/test", "Debian's", |tests| {
        output(Command::new("cp").arg("-R").arg(source.join("Lib/test")).arg(tests)).map(drop)
    })?;
    Ok(Python::at("3.13.5", prefix.join("bin/python3")))
}

impl Suite<'_> {
    /// Each test's outcome and name, from a run that `launcher` starts without a network.
    fn outcomes(&self, launcher: &mut Command) -> Result<BTreeSet<String>> {
        let report = self.folder.join("report.xml");
        launcher.current_dir(self.folder);
        launcher.env("PYTHONHASHSEED", "1").env("PYTHON_JIT", if self.jit { "1" } else { "0" });
        launcher.args(["unshare", "--net"]).args(self.python.words());
        launcher.args(["-m", "test", "--randseed=1", "--timeout=600", "--junit-xml"]).arg(&report);
        // Some tests fail on any build but the one that they came with.
        let run = launcher.args(&self.modules).stdin(Stdio::null()).output()?;
        ensure!(report.exists(), "the tests broke off: {}", String::from_utf8_lossy(&run.stderr));
        let listed = output(self.python.command().args(["-c", LIST_OUTCOMES]).arg(&report))?;
        fs::remove_file(report)?;
        Ok(listed.lines().map(str::to_owned).collect())
    }
}
