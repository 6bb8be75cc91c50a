//! Packages of one suite of Debian, for either CPU.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use unwinder_testkit::command::{on_path, output};
use unwinder_testkit::cpu::Cpu;

/// Has package lists of its own, since the system's may not have the suite.
pub struct Suite {
    scratch: TempDir,
    cpu: Cpu,
}

impl Suite {
    pub fn open(name: &str, cpu: Cpu) -> Result<Self> {
        let targets = ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(COMPONENT)"];
        let mirrors = output(Command::new(on_path("apt-get")?).args(targets))?;
        let mirror = mirrors.lines().find_map(|line| line.strip_suffix("/debian/ main"));
        let mirror = mirror.context("apt has no mirror of Debian")?;
        let suite = Self { scratch: tempfile::tempdir()?, cpu };
        let scratch = suite.scratch.path();
        fs::write(scratch.join("sources.list"), format!("deb {mirror}/debian {name} main\n"))?;
        fs::create_dir_all(scratch.join("lists/partial"))?;
        fs::create_dir_all(scratch.join("archives/partial"))?;
        suite.apt("apt-get", &["update"])?;
        Ok(suite)
    }

    pub fn first_dependency(&self, package: &str) -> Result<String> {
        let needs = self.apt("apt-cache", &["depends", package])?;
        let first = needs.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(first.with_context(|| format!("the suite has no {package}"))?.to_owned())
    }

    pub fn unpack_alone(self, package: &str, root: &Path) -> Result<()> {
        self.apt("apt-get", &["download", package])?;
        self.unpack_downloads(root)
    }

    pub fn unpack_with_dependencies(self, packages: &[&str], root: &Path) -> Result<()> {
        let install = ["install", "--yes", "--download-only", "--no-install-recommends"];
        self.apt("apt-get", &[&install, packages].concat())?;
        self.unpack_downloads(root)
    }

    fn unpack_downloads(self, root: &Path) -> Result<()> {
        for merged in ["bin", "lib", "sbin"] {
            let folder = PathBuf::from("usr").join(merged);
            fs::create_dir_all(root.join(&folder))?;
            std::os::unix::fs::symlink(folder, root.join(merged))?;
        }
        let unpack = r#"for archive in *.deb; do
                            dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C "$0" || exit
                        done"#;
        output(Command::new("sh").args(["-c", unpack]).arg(root).current_dir(self.archives()))
            .map(drop)
    }

    fn archives(&self) -> PathBuf {
        self.scratch.path().join("archives")
    }

    fn apt(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let (here, cpu) = (self.scratch.path().display(), self.cpu.debian_name());
        let settings = [
            format!("Dir::Etc::SourceList={here}/sources.list"),
            format!("Dir::State::Lists={here}/lists"),
            format!("Dir::Cache={here}"),
            format!("APT::Architecture={cpu}"),
            format!("APT::Architectures={cpu}"),
            "Dir::Etc::SourceParts=-".to_owned(),
            "Dir::State::status=/dev/null".to_owned(),
            "APT::Sandbox::User=root".to_owned(),
        ];
        let mut apt = Command::new(program);
        apt.args(settings.iter().flat_map(|setting| ["-o", setting]));
        output(apt.args(arguments).env("LC_ALL", "C").current_dir(self.archives()))
    }
}
