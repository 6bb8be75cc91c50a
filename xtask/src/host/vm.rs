//! Runs tests in a QEMU guest, where they may sample everything and take CPUs offline.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use unwinder_testkit::command::output;
use unwinder_testkit::{cache, checkout, native, packages, pythons, skip};

use super::guest_kernel::Kernel;
use crate::meter::cargo;

/// On the kernel's command line. The tests of `--all` refuse to run without it.
const MARK: &str = "unwinder.guest";
/// Starts the line of the console that gives the tests' exit status.
const STATUS: &str = "guest-status=";
/// Those that the default tests run.
const PYTHONS: [&str; 3] = ["3.11", "3.13", "3.14"];

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value = "stable")]
    kernel: Kernel,
    /// Give up after this many minutes
    #[arg(long, default_value_t = 20)]
    minutes: u32,
    /// The `stacks` tests to run, already built [default: built now]
    #[arg(long, value_name = "FILE")]
    executable: Option<PathBuf>,
    /// Run the `stacks` tests whose names hold one of these. The guest has no network, so they
    /// must have run here before
    #[arg(default_value = "host::")]
    filters: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let tools = packages::debian("tools/qemu", &["qemu-system-x86", "busybox-static"])?;
    let kernel = args.kernel.fetch()?;
    native::libraries()?;
    for name in PYTHONS {
        pythons::get(name)?;
    }
    let tests = args.executable.map_or_else(build_tests, |given| Ok(given.canonicalize()?))?;
    let scratch = tempfile::tempdir()?;
    let initrd = pack_initrd(scratch.path(), &tools, &kernel, &script(&tests, &args.filters)?)?;

    let mut qemu = qemu(&tools, args.minutes);
    qemu.arg("-kernel").arg(kernel.join("vmlinuz")).arg("-initrd").arg(initrd);
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let (mut status, mut ran_nothing) = (None, false);
    for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        ran_nothing |= line == "running 0 tests";
        match line.strip_prefix(STATUS) {
            Some(code) => status = Some(code.to_owned()),
            None => println!("{line}"),
        }
    }
    let ended = qemu.wait()?;
    let status = status.with_context(|| format!("the guest ended before its tests ({ended})"))?;
    ensure!(status == "0", "the tests failed in the guest");
    ensure!(!ran_nothing, "no test has such a name");
    Ok(())
}

fn build_tests() -> Result<PathBuf> {
    let mut build = cargo();
    build.args([
        "test",
        "--no-run",
        "--test",
        "stacks",
        "--message-format=json-render-diagnostics",
    ]);
    let messages = output(build.stderr(Stdio::inherit()))?;
    let mut messages = messages.lines().filter_map(|line| line.parse::<Value>().ok());
    let built = messages.rfind(|message| message["target"]["name"] == "stacks");
    built
        .and_then(|built| Some(built["executable"].as_str()?.into()))
        .context("no tests were built")
}

fn script(tests: &Path, filters: &[String]) -> Result<String> {
    let settings = [
        format!("PATH={}", std::env::var("PATH")?),
        format!("UNWINDER_CACHE={}", cache::root().display()),
        format!("{}=1", skip::REQUIRE),
        // Emulated code is slow to warm up.
        "HOT_SECONDS=2".to_owned(),
    ];
    let folder = format!("--chdir={}", checkout("").display());
    let command = [
        tests.display().to_string(),
        "--include-ignored".into(),
        "--test-threads=1".into(),
        "--color=never".into(),
    ];
    let words = [&["/usr/bin/env".to_owned(), folder], &settings[..], &command, filters].concat();
    let quoted = words.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''")));
    // A verifier's log would be lost with the guest's memory.
    Ok(format!(
        "{}
         echo {STATUS}$?
         find /tmp -maxdepth 1 -name 'unwinder-verifier-*' -newer /tests | head -n 1 | xargs -r tail -n 60
         /busybox poweroff -f",
        quoted.collect::<String>()
    ))
}

fn pack_initrd(scratch: &Path, tools: &Path, kernel: &Path, script: &str) -> Result<PathBuf> {
    let root = scratch.join("root");
    fs::create_dir_all(root.join("bin"))?;
    let mut places = ["bin/busybox", "usr/bin/busybox"].into_iter().map(|place| tools.join(place));
    fs::copy(places.find(|place| place.exists()).context("no busybox")?, root.join("bin/busybox"))?;
    output(Command::new("cp").arg("-r").arg(kernel.join("modules")).arg(&root))?;
    fs::write(root.join("tests"), script)?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    let pack = "find . | bin/busybox cpio -o -H newc > ../initrd";
    output(Command::new("sh").args(["-c", pack]).current_dir(root))?;
    Ok(scratch.join("initrd"))
}

/// An emulated machine with no network, which can read this one's files.
fn qemu(tools: &Path, minutes: u32) -> Command {
    let at = |path: &str| tools.join(path).display().to_string();
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", &format!("{minutes}m"), &at("usr/bin/qemu-system-x86_64")]);
    let libraries = [at("usr/lib/x86_64-linux-gnu"), at("lib/x86_64-linux-gnu")];
    qemu.env("LD_LIBRARY_PATH", libraries.join(":"));
    qemu.env("QEMU_MODULE_DIR", at("usr/lib/x86_64-linux-gnu/qemu"));
    qemu.args(["-L", &at("usr/share/seabios"), "-L", &at("usr/share/qemu")]);
    qemu.args("-nodefaults -no-reboot -nic none -display none -serial stdio".split(' '));
    qemu.args("-accel tcg -cpu Nehalem -smp 2 -m 3G".split(' '));
    let share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
    qemu.args(["-virtfs", share, "-append"]);
    qemu.arg(format!("console=ttyS0 quiet panic=-1 mitigations=off {MARK}"));
    qemu
}
