//! Runs tests in a QEMU guest, where they may sample everything and take CPUs offline.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use unwinder_testkit::cpu::Cpu;
use unwinder_testkit::{cache, checkout, crowding, native, pythons, skip};

use super::guest::{self, Guest};
use super::guest_kernel::Kernel;
use super::{guest_build, guest_tests};

/// Starts the line of the console that gives the tests' exit status.
const STATUS: &str = "guest-status=";
/// The line with which a test asks for [`guest::pause`].
const PAUSE: &str = "guest-pause";
/// In the guest.
const SKIPS: &str = "/skips";

#[derive(clap::Args)]
pub struct Args {
    /// The guest's CPU: x86_64 or aarch64
    #[arg(long, default_value = Cpu::HOST.name())]
    arch: Cpu,
    #[arg(long, value_enum, default_value = "stable")]
    kernel: Kernel,
    /// The release of Debian whose programs an aarch64 guest has [default: the kernel's]
    #[arg(long, value_name = "CODENAME")]
    release: Option<String>,
    /// Run every test that an aarch64 guest can, and not only those of CI
    #[arg(long, conflicts_with = "filters")]
    full: bool,
    /// Give up after this many minutes [default: 20, or 120 with --full]
    #[arg(long)]
    minutes: Option<u32>,
    /// Where the named tests are: a folder of `tests`, or `unwinder` or `unwinder_common`
    #[arg(long, default_value = "stacks", requires = "filters")]
    target: String,
    /// The tests to run, already built [default: built now]
    #[arg(long, value_name = "FILE")]
    executable: Option<PathBuf>,
    /// Run the tests whose names hold one of these. The guest has no network, so they must have
    /// run here before
    filters: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let release = args.release.as_deref().unwrap_or(args.kernel.release());
    let guest = Guest::fetch(args.arch, args.kernel, release)?;
    let is_short = !args.full && args.filters.is_empty();
    let needs_all = args.full || (!is_short && args.arch != Cpu::HOST);
    let selection = if needs_all { guest_tests::FULL } else { guest_tests::short(args.arch) };
    native::libraries_for(args.arch)?;
    for name in selection.pythons {
        pythons::released(name, args.arch)?;
    }
    let named = format!("--include-ignored {}", args.filters.join(" "));
    let runs = if args.filters.is_empty() { selection.runs } else { &[(&*args.target, &*named)] };
    let (targets, arguments): (Vec<_>, Vec<_>) = runs.iter().copied().unzip();
    let executables = match &args.executable {
        Some(given) => vec![given.canonicalize()?],
        None => guest_build::build(args.arch, &targets)?,
    };
    let mut script = settings(args.arch, !needs_all)? + include_str!("run_tests.sh");
    for (executable, arguments) in executables.iter().zip(arguments) {
        let words = arguments.split_whitespace().map(quoted).collect::<Vec<_>>().join(" ");
        let executable = quoted(&executable.to_string_lossy());
        script += &format!("run_tests {executable} {words} || status=1\n");
    }
    // A verifier's log would be lost with the guest's memory.
    script += &format!(
        "/busybox sed 's/^/skipped /' {SKIPS}
         echo {STATUS}$status
         find /tmp -maxdepth 1 -name 'unwinder-verifier-*' -newer /tests | head -n 1 | xargs -r tail -n 60
         /busybox poweroff -f"
    );
    let minutes = args.minutes.unwrap_or(if args.full { 120 } else { 20 });
    watch(&guest, &script, tempfile::tempdir()?.path(), minutes)
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn settings(cpu: Cpu, is_all_required: bool) -> Result<String> {
    // Where the guest has programs of its own, only those can run.
    let own = if cpu == Cpu::HOST { "" } else { "/usr/sbin:/usr/bin:" };
    let mut settings = vec![
        format!("PATH={own}{}", std::env::var("PATH")?),
        format!("UNWINDER_CACHE={}", cache::root().display()),
        format!("{}={SKIPS}", skip::LOG),
        format!("MISSES={}", crowding::LOG),
        format!("TRIES={}", crowding::TRIES),
    ];
    settings.extend(is_all_required.then(|| format!("{}=1", skip::REQUIRE)));
    // By this machine's clock, emulated code is slow to warm up. By its own, it is slow to run.
    settings.push(format!("HOT_SECONDS={}", if cpu == Cpu::X86_64 { 2.0 } else { 0.4 }));
    let exports: String = settings.iter().map(|it| format!("export {}\n", quoted(it))).collect();
    Ok(format!("{exports}cd {}\nstatus=0\n: > {SKIPS}\n", quoted(&checkout("").to_string_lossy())))
}

fn watch(guest: &Guest, script: &str, scratch: &Path, minutes: u32) -> Result<()> {
    let mut qemu = guest.command(script, scratch, minutes)?;
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let (mut status, mut ran_nothing) = (None, false);
    for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        ran_nothing |= line == "running 0 tests";
        match line.strip_prefix(STATUS) {
            Some(code) => status = Some(code.to_owned()),
            None if line == PAUSE => guest::pause(scratch)?,
            None => println!("{line}"),
        }
    }
    let ended = qemu.wait()?;
    let status = status.with_context(|| format!("the guest ended before its tests ({ended})"))?;
    ensure!(status == "0", "the tests failed in the guest");
    ensure!(!ran_nothing, "no test has such a name");
    Ok(())
}
