//! The interpreters that the tests run.

mod derived;
mod source;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{on_path, output};
use crate::cpu::Cpu;
use crate::packages;

pub use source::build as build_from_source;

/// Each has a column in the table of layouts. conda-forge's builds go by these names.
pub const VERSIONS: [&str; 10] =
    ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

/// The other builds that CI requires: served by conda-forge or Debian, or made from those.
pub const VARIANTS: [&str; 12] = [
    "3.13.5",
    "3.14.0",
    "debian",
    "debian-debug",
    "3.14-stripped",
    "3.14-shared",
    "3.14-dlopen",
    "3.14-bolt",
    "3.14-bolt-stripped",
    "3.14-shared-bolt",
    "debian-bolt-relocated",
    "debian-bolt-relocated-stripped",
];

/// Built by `cargo xtask pythons --from-source`.
pub const FROM_SOURCE: [&str; 2] = ["3.13-musl", "3.13-shared-bolt-relocated"];

#[derive(Clone, Debug)]
pub struct Python {
    pub name: String,
    pub executable: PathBuf,
    /// Where the standard library is, for an executable that lies elsewhere.
    home: Option<PathBuf>,
}

impl Python {
    pub fn at(name: &str, executable: PathBuf) -> Self {
        Self { name: name.to_owned(), executable, home: None }
    }

    /// The words that run this interpreter.
    pub fn words(&self) -> Vec<String> {
        let home = self
            .home
            .iter()
            .flat_map(|home| ["env".to_owned(), format!("PYTHONHOME={}", home.display())]);
        home.chain([self.executable.display().to_string()]).collect()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.envs(self.home.iter().map(|home| ("PYTHONHOME", home)));
        command
    }

    /// What a Python expression prints, with `sys` and `sysconfig` imported.
    pub fn print(&self, expression: &str) -> Result<String> {
        let program = format!("import sys, sysconfig; print({expression})");
        Ok(output(self.command().args(["-c", &program]))?.trim().to_owned())
    }

    pub fn config(&self, variable: &str) -> Result<String> {
        self.print(&format!("sysconfig.get_config_var('{variable}')"))
    }

    pub fn minor(&self) -> u32 {
        self.print("sys.version_info.minor")
            .expect("the interpreter runs")
            .parse()
            .expect("a number")
    }

    /// A virtual environment of this interpreter with these PyPI packages.
    pub fn with_packages(&self, purpose: &str, wanted: &[&str]) -> Result<Self> {
        let prefix = packages::pypi(
            &format!("environments/{purpose}-{}", self.name),
            &self.executable,
            wanted,
        )?;
        Ok(Self::at(&self.name, prefix.join("bin/python")))
    }
}

/// An interpreter by its name in one of the lists above, or `pyenv-VERSION`, or `uv`.
pub fn get(name: &str) -> Result<Python> {
    let home = PathBuf::from(std::env::var_os("HOME").unwrap_or_default());
    let python = if name.starts_with("3.") && !name.contains('-') {
        released(name, Cpu::HOST)
    } else if let Some(version) = name.strip_prefix("pyenv-") {
        installed(name, &home.join(".pyenv/versions"), &format!("{version}."))
    } else if name == "uv" {
        installed(name, &home.join(".local/share/uv/python"), "cpython-3.1")
    } else if FROM_SOURCE.contains(&name) {
        source::find(name)
    } else {
        derived::make(name)
    };
    python.with_context(|| format!("no Python {name}"))
}

/// conda-forge's build, else one on PATH.
pub fn released(name: &str, cpu: Cpu) -> Result<Python> {
    if cpu == Cpu::HOST && on_path("micromamba").is_err() {
        return Ok(Python::at(name, on_path(&format!("python{name}"))?));
    }
    let package = match name.strip_suffix('t') {
        Some(version) => format!("python={version}=*_cp{}t", version.replace('.', "")),
        None => format!("python={name}"),
    };
    let prefix = packages::conda_for(cpu, &format!("pythons/conda-{name}"), &[&package])?;
    Ok(Python::at(name, prefix.join("bin/python3")))
}

/// The last installation in `folder` whose name has this prefix.
fn installed(name: &str, folder: &Path, prefix: &str) -> Result<Python> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let found = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let last = found
        .map(|entry| entry.path())
        .max()
        .with_context(|| format!("none in {}", folder.display()))?;
    Ok(Python::at(name, last.join("bin/python3")))
}
