//! Builds the tests for a guest, which may have another CPU.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use unwinder_testkit::cpu::Cpu;
use unwinder_testkit::{cache, checkout};

use crate::ebpf::Toolchain;
use crate::meter::cargo;

/// The dependencies that a recording spends its time in. The others are not worth optimising.
const OPTIMISED: [&str; 9] =
    ["core", "alloc", "std", "hashbrown", "gimli", "object", "blazesym", "aya", "aya-obj"];

/// The executable of each target: a folder of `tests`, or a crate for its unit tests.
pub fn build(cpu: Cpu, targets: &[&str]) -> Result<Vec<PathBuf>> {
    let is_crate = |target: &&str| target.starts_with("unwinder");
    let mut build = cargo();
    build.args(["test", "--no-run", "--message-format=json-render-diagnostics"]);
    if targets.iter().any(is_crate) {
        build.args(["--package=unwinder", "--package=unwinder-common", "--lib"]);
    }
    build.args(targets.iter().filter(|it| !is_crate(it)).map(|target| format!("--test={target}")));
    if cpu != Cpu::HOST {
        cross(&mut build, cpu)?;
    }
    let built = build.stderr(Stdio::inherit()).output()?;
    ensure!(built.status.success(), "the tests did not build");
    let messages = String::from_utf8(built.stdout)?;
    let messages: Vec<Value> = messages.lines().filter_map(|line| line.parse().ok()).collect();
    let executable = |target: &&str| {
        let is_it =
            |built: &&Value| built["target"]["name"] == *target && built["profile"]["test"] == true;
        let path = messages.iter().find(is_it).and_then(|built| built["executable"].as_str());
        path.map(PathBuf::from).with_context(|| format!("no tests were built for {target}"))
    };
    targets.iter().map(executable).collect()
}

/// Outside the checkout, the dependencies serve the next clone too.
fn target_folder(cpu: Cpu, target: &str) -> Result<PathBuf> {
    let folder = cache::root().join(cpu.name()).join("target");
    // Cargo goes by the times of files, and would take another checkout's later build for this one's.
    cache::provide(
        &format!("{}/last-checkout", cpu.name()),
        &checkout("").to_string_lossy(),
        |mark| {
            let records = fs::read_dir(folder.join(target).join("debug/.fingerprint"));
            for record in records.into_iter().flatten().flatten() {
                if record.file_name().to_string_lossy().starts_with("unwinder") {
                    fs::remove_dir_all(record.path())?;
                }
            }
            Ok(fs::create_dir(mark)?)
        },
    )?;
    Ok(folder)
}

/// It builds the standard library too, so it needs no target from rustup.
fn cross(cargo: &mut Command, cpu: Cpu) -> Result<()> {
    let (toolchain, target) = (Toolchain::find()?, format!("{}-unknown-linux-gnu", cpu.name()));
    toolchain.allow_build_std(cargo)?;
    cargo.args(["-Zbuild-std", "--target", &target, "--target-dir"]);
    cargo.arg(target_folder(cpu, &target)?);
    let settings = [r#""*".opt-level=0"#.to_owned(), r#""*".debug-assertions=false"#.to_owned()];
    for setting in settings.into_iter().chain(OPTIMISED.map(|name| format!("{name}.opt-level=1"))) {
        cargo.arg(format!("--config=profile.dev.package.{setting}"));
    }
    let (target, linkers) = (target.replace('-', "_"), toolchain.tools().join("gcc-ld"));
    cargo
        .env(format!("CC_{target}"), cpu.tool("gcc")?)
        .env(format!("AR_{target}"), cpu.tool("ar")?);
    let setting = |name| format!("CARGO_TARGET_{}_{name}", target.to_uppercase());
    cargo.env(setting("LINKER"), cpu.tool("gcc")?);
    cargo.env(
        setting("RUSTFLAGS"),
        format!("-Clink-arg=-fuse-ld=lld -Clink-arg=-B{}", linkers.display()),
    );
    Ok(())
}
