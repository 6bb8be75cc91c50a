//! Installs each package into a folder outside the checkout, and records a flame graph with it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use unwinder_testkit::command::{output, run};
use unwinder_testkit::pythons;

use super::contents::write;
use crate::meter::cargo;

const PROGRAM: &str = "
import time, zlib
def squeeze(): zlib.compress(bytes(range(256)) * 4000)
while time.process_time() < 0.5: squeeze()";

pub fn tarball(file: &Path) -> Result<()> {
    let prefix = tempfile::tempdir()?;
    let mut unpack = Command::new("tar");
    output(unpack.arg("-xf").arg(file).arg("--strip-components=1").current_dir(&prefix))?;
    expect_help(prefix.path(), "")?;
    record("the tarball", prefix.path())
}

pub fn deb(file: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    let at = |relative: &str| root.path().join(relative);
    write(&at("var/lib/dpkg/status"), "")?;
    let dpkg = || {
        let mut dpkg = Command::new("dpkg");
        dpkg.arg("--root").arg(root.path()).args(["--force-script-chrootless", "--log=/dev/null"]);
        // A container's own settings often leave man pages out.
        dpkg.arg("--path-include=*");
        dpkg
    };
    output(dpkg().arg("--install").arg(file))?;
    expect_help(&at("usr"), ".gz")?;
    record("the .deb", &at("usr"))?;
    let unit = fs::read_to_string(at("usr/lib/systemd/system/unwinder.service"))?;
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap_or_default();
    let paths: Vec<_> = start.split(' ').filter_map(|word| word.strip_prefix('/')).collect();
    ensure!(
        paths.len() == 2 && paths.iter().all(|path| at(path).is_file()),
        "the unit names files that the .deb lacks: {start}"
    );
    output(dpkg().args(["--purge", "unwinder"]))?;
    ensure!(!at("usr").exists() && !at("etc").exists(), "purging the .deb left files behind");
    Ok(())
}

pub fn wheel(file: &Path) -> Result<()> {
    let prefix = tempfile::tempdir()?;
    let python = pythons::get("3.13")?;
    output(python.command().args(["-m", "venv", "--without-pip"]).arg(prefix.path()))?;
    let mut pip = python.command();
    pip.args(["-m", "pip", "--python"]).arg(prefix.path());
    output(pip.args(["install", "--no-index"]).arg(file))?;
    expect_help(prefix.path(), "")?;
    record("the wheel", prefix.path())
}

pub fn cargo_install(repository: &Path) -> Result<()> {
    let prefix = tempfile::tempdir()?;
    let url = format!("file://{}", repository.display());
    let mut install = cargo();
    install.current_dir(&prefix).args(["install", "--locked", "--git", &url, "unwinder"]);
    run(install.arg("--root").arg(prefix.path()))?;
    record("cargo install", prefix.path())
}

fn expect_help(prefix: &Path, page_ending: &str) -> Result<()> {
    let page = format!("share/man/man1/unwinder-record.1{page_ending}");
    for file in [&page, "share/bash-completion/completions/unwinder"] {
        ensure!(prefix.join(file).is_file(), "the package has no {file}");
    }
    let notices = fs::read_to_string(prefix.join("share/doc/unwinder/THIRD-PARTY"))?;
    ensure!(notices.contains("======== inferno"), "the package lacks its crates' licences");
    Ok(())
}

fn record(what: &str, prefix: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut record = Command::new(prefix.join("bin/unwinder"));
    record.current_dir(&folder).env_clear().args(["record", "-o", "flame.svg", "--"]);
    output(record.args(pythons::get("3.13")?.words()).args(["-c", PROGRAM]))?;
    let picture = fs::read_to_string(folder.path().join("flame.svg"))?;
    for frame in ["squeeze (", "deflate ("] {
        ensure!(picture.contains(frame), "the flame graph from {what} has no `{frame}`");
    }
    println!("{what} installs and records a flame graph");
    Ok(())
}
