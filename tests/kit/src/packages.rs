//! Packages from conda-forge, PyPI and Debian, unpacked into the cache and never into the system.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::cache;
use crate::command::{on_path, output};

/// The prefix of an environment that holds these conda-forge packages.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::provide(name, &packages.join(" "), |prefix| {
        let mut create = Command::new(on_path("micromamba")?);
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        output(create.arg(prefix).args(packages)).map(drop)
    })
}

/// The prefix of a virtual environment of `python` that holds these PyPI packages.
pub fn pypi(name: &str, python: &Path, packages: &[&str]) -> Result<PathBuf> {
    cache::provide(name, &format!("{} {}", python.display(), packages.join(" ")), |prefix| {
        output(Command::new(python).args(["-m", "venv"]).arg(prefix))?;
        let mut install = Command::new(prefix.join("bin/python"));
        output(install.args(["-m", "pip", "install", "--quiet"]).args(packages)).map(drop)
    })
}

/// A root folder with these Debian packages and those of their dependencies that the system lacks.
pub fn debian(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::provide(name, &packages.join(" "), |root| {
        let downloads = tempfile::tempdir()?;
        fs::create_dir(downloads.path().join("partial"))?;
        let mut download = apt_get()?;
        download.arg("-o").arg(format!("Dir::Cache::archives={}", downloads.path().display()));
        download.args(["install", "--download-only", "--reinstall", "--no-install-recommends"]);
        output(download.args(packages))?;
        fs::create_dir_all(root)?;
        for entry in fs::read_dir(downloads.path())? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "deb") {
                output(Command::new("dpkg-deb").arg("--extract").arg(path).arg(root))?;
            }
        }
        Ok(())
    })
}

/// `apt-get` with package lists of its own, at most a day old.
fn apt_get() -> Result<Command> {
    let with_state = |state: &Path| -> Result<Command> {
        let mut apt = Command::new(on_path("apt-get")?);
        apt.args(["--yes", "--quiet", "-o", "Debug::NoLocking=1", "-o", "APT::Sandbox::User=root"]);
        apt.arg("-o").arg(format!("Dir::State::Lists={}/lists", state.display()));
        apt.arg("-o").arg(format!("Dir::Cache={}", state.display()));
        Ok(apt)
    };
    let today = std::time::UNIX_EPOCH.elapsed()?.as_secs() / 86_400;
    with_state(&cache::provide("apt", &today.to_string(), |state| {
        fs::create_dir_all(state.join("lists/partial"))?;
        output(with_state(state)?.arg("update")).map(drop)
    })?)
}
