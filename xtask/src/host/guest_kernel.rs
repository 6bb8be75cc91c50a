//! Debian's kernels, cut down to what the guest needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use unwinder_testkit::cache;
use unwinder_testkit::command::{on_path, output};

/// What it takes to mount the root, each after those it needs. A kernel may have some built in.
const MODULES: &str = "virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci \
                       netfs fscache 9pnet 9pnet_virtio 9p overlay";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kernel {
    /// Debian 12's own, Linux 6.1
    Stable,
    /// The one in its backports
    Backports,
}

impl Kernel {
    /// A folder with `vmlinuz`, and `modules` whose names give the order in which to load them.
    pub fn fetch(self) -> Result<PathBuf> {
        let suite = match self {
            Self::Stable => "bookworm",
            Self::Backports => "bookworm-backports",
        };
        cache::provide(&format!("kernels/{suite}"), MODULES, |folder| {
            let scratch = tempfile::tempdir()?;
            let root = unpack(suite, scratch.path())?;
            fs::create_dir_all(folder.join("modules"))?;
            let image = find(&root.join("boot"), "vmlinuz-*")?.context("no kernel image")?;
            fs::copy(image, folder.join("vmlinuz"))?;
            for (index, name) in MODULES.split_whitespace().enumerate() {
                if let Some(module) = find(&root, &format!("{name}.ko*"))? {
                    let name = module.file_name().unwrap_or_default().display();
                    fs::copy(&module, folder.join(format!("modules/{index:02}-{name}")))?;
                }
            }
            Ok(())
        })
    }
}

/// Uses package lists of its own, since the system's may not have the suite.
fn unpack(suite: &str, scratch: &Path) -> Result<PathBuf> {
    let targets = ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(COMPONENT)"];
    let mirrors = output(Command::new(on_path("apt-get")?).args(targets))?;
    let mirror = mirrors.lines().find_map(|line| line.strip_suffix("/debian/ main"));
    let mirror = mirror.context("apt has no mirror of Debian")?;
    fs::write(scratch.join("sources.list"), format!("deb {mirror}/debian {suite} main\n"))?;
    fs::create_dir_all(scratch.join("lists/partial"))?;
    let apt = |program: &str, arguments: &[&str]| {
        let here = scratch.display();
        let settings = [
            format!("Dir::Etc::SourceList={here}/sources.list"),
            format!("Dir::State::Lists={here}/lists"),
            format!("Dir::Cache={here}"),
            "Dir::Etc::SourceParts=-".to_owned(),
            "Dir::State::status=/dev/null".to_owned(),
            "APT::Sandbox::User=root".to_owned(),
        ];
        let mut apt = Command::new(program);
        apt.args(settings.iter().flat_map(|setting| ["-o", setting]));
        output(apt.args(arguments).env("LC_ALL", "C").current_dir(scratch))
    };
    apt("apt-get", &["update"])?;
    // The smaller cloud kernel has no 9p.
    let needs = apt("apt-cache", &["depends", "linux-image-amd64"])?;
    let package = needs.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
    apt("apt-get", &["download", package.context("the suite has no kernel")?])?;
    let (archive, root) = (find(scratch, "*.deb")?.context("no download")?, scratch.join("root"));
    output(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(&root))?;
    Ok(root)
}

fn find(folder: &Path, pattern: &str) -> Result<Option<PathBuf>> {
    let found = output(Command::new("find").arg(folder).args(["-type", "f", "-name", pattern]))?;
    Ok(found.lines().next().map(PathBuf::from))
}
