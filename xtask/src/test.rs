//! Fetches what the tests need and runs them all.

use std::process::Command;

use anyhow::{Result, ensure};
use unwinder_testkit::command::run;
use unwinder_testkit::{crowding, pythons, skip};

use crate::meter::cargo;
use crate::{ebpf, layouts, lint};

#[derive(clap::Args)]
pub struct Args {
    /// As CI does: also lint, rebuild the kernel program, and fail on a skip in the required set
    #[arg(long)]
    ci: bool,
    /// Run only the tests whose names hold one of these
    filters: Vec<String>,
}

pub fn main(args: Args) -> Result<()> {
    ebpf::check()?;
    if args.ci {
        for name in pythons::VERSIONS.iter().chain(&pythons::VARIANTS) {
            pythons::get(name)?;
        }
        layouts::main(layouts::Args { check: true })?;
        ebpf::build()?;
        lint::main()?;
    }
    let folder = tempfile::tempdir()?;
    let (skips, crowded) = (folder.path().join("skips"), folder.path().join("crowded"));
    let mut together = cargo_test(args.ci)?;
    let outcome =
        run(together.env(skip::LOG, &skips).env(crowding::LOG, &crowded).args(args.filters));
    for line in std::fs::read_to_string(skips).unwrap_or_default().lines() {
        println!("skipped {line}");
    }
    outcome?;
    for attempt in 2..=crowding::TRIES {
        let Ok(misses) = std::fs::read_to_string(&crowded) else { break };
        std::fs::remove_file(&crowded)?;
        println!("These missed a count or a time, and run again alone:\n{misses}");
        let names = misses.lines().filter_map(|line| line.split(' ').next());
        let mut alone = cargo_test(args.ci)?;
        alone.envs((attempt < crowding::TRIES).then_some((crowding::LOG, &crowded)));
        run(alone.args(["--test-threads=1", "--exact"]).args(names))?;
    }
    Ok(())
}

/// Further arguments go to the tests.
fn cargo_test(is_ci: bool) -> Result<Command> {
    let mut test = cargo();
    test.args(["test", "--workspace", "--locked", "--no-fail-fast"]);
    test.envs(is_ci.then_some((skip::REQUIRE, "1")));
    // SAFETY: the call has no preconditions.
    let is_root = unsafe { libc::geteuid() } == 0;
    if !is_root {
        ensure!(
            unwinder_testkit::command::on_path("sudo").is_ok(),
            "the tests load BPF programs: run them as root"
        );
        // The build stays the user's own, and only the tests run as root.
        let (path, cache) = (std::env::var("PATH")?, unwinder_testkit::cache::root());
        let runner = [
            "sudo",
            "--preserve-env",
            "env",
            "-u",
            "SUDO_UID",
            &format!("PATH={path}"),
            &format!("UNWINDER_CACHE={}", cache.join("root").display()),
        ];
        std::fs::create_dir_all(&cache)?;
        test.arg("--config")
            .arg(format!("target.'cfg(unix)'.runner={}", serde_json::to_string(&runner)?));
    }
    test.arg("--");
    Ok(test)
}
