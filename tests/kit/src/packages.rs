//! Packages from conda-forge, PyPI, npm and Debian, unpacked into the cache and never into the system.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::command::{on_path, output};
use crate::cpu::Cpu;

/// The prefix of an environment that holds these conda-forge packages.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    conda_for(Cpu::HOST, name, packages)
}

pub fn conda_for(cpu: Cpu, name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::provide(&cpu.cache_name(name), &packages.join(" "), |prefix| {
        let platform = if cpu == Cpu::X86_64 { "linux-64" } else { "linux-aarch64" };
        let mut create = Command::new(on_path("micromamba")?);
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge"]);
        output(create.args(["--platform", platform, "--prefix"]).arg(prefix).args(packages))
            .map(drop)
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

/// The `node_modules` folder that holds these packages from npm.
pub fn npm(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = cache::provide(name, &packages.join(" "), |prefix| {
        let mut install = Command::new(on_path("npm")?);
        install.args(["install", "--ignore-scripts", "--prefix"]).arg(prefix);
        output(install.args(packages)).map(drop)
    })?;
    Ok(prefix.join("node_modules"))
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

/// The upstream source of a package in another release of Debian, from the system's mirror.
pub fn debian_source(package: &str, release: &str) -> Result<PathBuf> {
    cache::provide(&format!("sources/{package}"), release, |tree| {
        let state = tempfile::tempdir()?;
        fs::create_dir_all(state.path().join("lists/partial"))?;
        let mirrors = output(apt_get()?.args(["indextargets", "--format", "$(REPO_URI)"]))?;
        let mirror = mirrors
            .lines()
            .find(|mirror| !mirror.contains("security"))
            .context("apt has no mirror")?;
        fs::write(state.path().join("sources.list"), format!("deb-src {mirror} {release} main\n"))?;
        for verb in [&["update"][..], &["source", "--download-only", package]] {
            let mut apt = apt_get_with_state(state.path())?;
            apt.arg("-o")
                .arg(format!("Dir::Etc::SourceList={}/sources.list", state.path().display()));
            output(apt.args(["-o", "Dir::Etc::SourceParts=-"]).args(verb).current_dir(&state))?;
        }
        let files = fs::read_dir(&state)?.flatten().map(|entry| entry.path());
        let archive =
            files.into_iter().find(|path| path.to_string_lossy().ends_with(".orig.tar.xz"));
        fs::create_dir_all(tree)?;
        let mut unpack = Command::new("tar");
        unpack.args(["--strip-components=1", "-xf"]).arg(archive.context("no upstream archive")?);
        output(unpack.current_dir(tree)).map(drop)
    })
}

/// A C compiler that links against musl.
pub fn musl_compiler() -> Result<PathBuf> {
    let root = debian("tools/musl-packages", &["musl", "musl-dev"])?;
    let folder = cache::provide("tools/musl", "gcc", |folder| {
        let specs = fs::read_to_string(root.join("usr/lib/x86_64-linux-musl/musl-gcc.specs"))?;
        let loader = root.join("lib/x86_64-linux-musl/libc.so");
        let specs = specs.replace("/usr/", &format!("{}/usr/", root.display()));
        fs::create_dir_all(folder)?;
        fs::write(
            folder.join("specs"),
            specs.replace("/lib/ld-musl-x86_64.so.1", &loader.to_string_lossy()),
        )?;
        let search = format!("-L{}", loader.with_file_name("").display());
        let script = format!(
            "#!/bin/sh\n[ \"$1\" = --print-multiarch ] && exec echo x86_64-linux-musl\nexec gcc {search} \"$@\" -specs {}/specs\n",
            folder.display()
        );
        fs::write(folder.join("cc"), script)?;
        Ok(fs::set_permissions(
            folder.join("cc"),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )?)
    })?;
    Ok(folder.join("cc"))
}

/// `apt-get` with package lists of its own, at most a day old.
fn apt_get() -> Result<Command> {
    let today = std::time::UNIX_EPOCH.elapsed()?.as_secs() / 86_400;
    apt_get_with_state(&cache::provide("apt", &today.to_string(), |state| {
        fs::create_dir_all(state.join("lists/partial"))?;
        output(apt_get_with_state(state)?.arg("update")).map(drop)
    })?)
}

fn apt_get_with_state(state: &Path) -> Result<Command> {
    let mut apt = Command::new(on_path("apt-get")?);
    apt.args(["--yes", "--quiet", "-o", "Debug::NoLocking=1", "-o", "APT::Sandbox::User=root"]);
    apt.arg("-o").arg(format!("Dir::State::Lists={}/lists", state.display()));
    apt.arg("-o").arg(format!("Dir::Cache={}", state.display()));
    Ok(apt)
}
