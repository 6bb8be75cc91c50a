//! Runs libFuzzer on the targets in `unwinder-user/src/fuzz`.
//!
//! They are a part of the library's unit tests, so the parsers stay private, and only that one
//! crate is built again, with coverage counters and stable Rust.

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use unwinder_testkit::command::output;
use unwinder_testkit::{cache, packages};

use crate::meter::cargo;

const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

#[derive(clap::Args)]
pub struct Args {
    /// How long each target runs
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Such as pprof or jitdump [default: all]
    targets: Vec<String>,
}

pub fn main(args: Args) -> Result<()> {
    let tests = build()?;
    let listing = output(Command::new(&tests).args(["--list", "fuzz::"]))?;
    let known = listing.lines().filter_map(|it| it.strip_prefix("fuzz::")?.strip_suffix(": test"));
    let known: Vec<_> = known.map(str::to_owned).collect();
    let mut failed = Vec::new();
    for target in if args.targets.is_empty() { &known } else { &args.targets } {
        ensure!(known.contains(target), "the targets are {}", known.join(", "));
        let folder = cache::root().join("fuzz").join(target);
        fs::create_dir_all(folder.join("corpus"))?;
        let mut fuzzer = Command::new(&tests);
        fuzzer.args(["--exact", &format!("fuzz::{target}"), "--nocapture", "--test-threads=1"]);
        fuzzer.current_dir(&folder).env("UNWINDER_FUZZ_SECONDS", args.seconds.to_string());
        let outcome = fuzzer.output()?;
        let log = String::from_utf8_lossy(&outcome.stderr);
        match log.lines().find(|line| line.contains("DONE")).filter(|_| outcome.status.success()) {
            Some(figures) => println!("{target:14} {figures}"),
            None => {
                let findings: Vec<_> =
                    log.lines().filter(|line| !line.starts_with(['#', '\t'])).collect();
                println!("{target} failed in {}:\n{}", folder.display(), findings.join("\n"));
                failed.push(target.as_str());
            }
        }
    }
    ensure!(failed.is_empty(), "found inputs that break {}", failed.join(", "));
    Ok(())
}

fn build() -> Result<PathBuf> {
    let root = packages::debian("tools/libfuzzer", &["libclang-rt-14-dev"])?;
    let name = format!("libclang_rt.fuzzer_no_main-{ARCH}.a");
    let library = output(Command::new("find").arg(root).args(["-name", &name]))?;
    let library = library.lines().next().context("the package holds no libFuzzer")?;
    let mut build = cargo();
    build.args(["rustc", "--locked", "--package=unwinder", "--lib", "--profile=test"]);
    build.args(["--message-format=json-render-diagnostics", "--", "--cfg=fuzzing"]).args(COVERAGE);
    let messages = output(build.arg(format!("-Clink-args={library} -lstdc++ -lm -lgcc_s -lc")))?;
    let executable = |message: &str| {
        Some(
            serde_json::from_str::<serde_json::Value>(message).ok()?["executable"].as_str()?.into(),
        )
    };
    messages.lines().rev().find_map(executable).context("cargo built no program")
}
