//! Fetches what the tests need and runs them all.

use anyhow::{Result, ensure};
use unwinder_testkit::command::run;
use unwinder_testkit::{pythons, skip};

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
    let folder = tempfile::tempdir()?;
    let skips = folder.path().join("skips");
    let mut test = cargo();
    test.args(["test", "--workspace", "--locked", "--no-fail-fast"]).env(skip::LOG, &skips);
    if args.ci {
        for name in pythons::VERSIONS.iter().chain(&pythons::VARIANTS) {
            pythons::get(name)?;
        }
        layouts::main(layouts::Args { check: true })?;
        ebpf::build()?;
        lint::main()?;
        test.env(skip::REQUIRE, "1");
    }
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
    let outcome = run(test.arg("--").args(args.filters));
    for line in std::fs::read_to_string(skips).unwrap_or_default().lines() {
        println!("skipped {line}");
    }
    outcome
}
