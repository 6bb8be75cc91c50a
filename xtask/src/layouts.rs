//! Generates the table of interpreter layouts from CPython's own headers.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use unwinder_testkit::command::output;
use unwinder_testkit::cpu::Cpu;
use unwinder_testkit::{checkout, pythons};

const TABLE: &str = "unwinder-user/src/cpython/layouts.txt";

#[derive(clap::Args)]
pub struct Args {
    /// Only check that the committed table agrees with the headers
    #[arg(long)]
    pub check: bool,
}

pub fn main(args: Args) -> Result<()> {
    let mut rows: BTreeMap<String, BTreeMap<&str, String>> = BTreeMap::new();
    for version in pythons::VERSIONS {
        let (usual, other) = (probe(version, Cpu::X86_64)?, probe(version, Cpu::Aarch64)?);
        let differing = other.lines().filter(|line| !usual.lines().any(|usual| usual == *line));
        for line in usual.lines().map(str::to_owned).chain(differing.map(|it| format!("arm.{it}")))
        {
            let (name, value) = line.split_once(' ').context("the probe printed no value")?;
            rows.entry(name.to_owned()).or_default().insert(version, value.to_owned());
        }
    }
    let mut table = format!("{:34}", "# cargo xtask layouts");
    pythons::VERSIONS.iter().try_for_each(|version| write!(table, "{version:>7}"))?;
    for (name, values) in rows {
        write!(table, "\n{name:34}")?;
        for version in pythons::VERSIONS {
            write!(table, "{:>7}", values.get(version).map_or("-", String::as_str))?;
        }
    }
    table.push('\n');
    if !args.check {
        return Ok(std::fs::write(checkout(TABLE), table)?);
    }
    let is_current = std::fs::read_to_string(checkout(TABLE))? == table;
    ensure!(is_current, "{TABLE} differs from the headers: run `cargo xtask layouts`");
    Ok(())
}

/// The headers are the same for each CPU, but the sizes of the C library's types are not.
fn probe(version: &str, cpu: Cpu) -> Result<String> {
    let include = pythons::get(version)?.config("INCLUDEPY")?;
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("probe");
    let mut compile = Command::new(cpu.tool("gcc")?);
    // A cross compiler lacks crypt.h, which 3.8 includes.
    compile.args(["-static", "-idirafter", "/usr/include"]);
    let folders = ["", "/internal", "/internal/mimalloc"];
    compile.args(folders.map(|folder| format!("-I{include}{folder}"))).args(["-w", "-o"]);
    output(compile.arg(&program).arg(checkout("xtask/src/layouts.c")))?;
    output(&mut cpu.run(&program)?)
}
