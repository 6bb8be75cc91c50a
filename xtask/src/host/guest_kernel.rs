//! Debian's kernels, cut down to what the guest needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use unwinder_testkit::cache;
use unwinder_testkit::command::output;
use unwinder_testkit::cpu::Cpu;

use super::debian_suite::Suite;

/// What it takes to mount the root, each after those it needs. A kernel may have some built in.
const MODULES: &str = "virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci \
                       netfs fscache 9pnet 9pnet_virtio 9p overlay";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kernel {
    /// Debian 12's own, Linux 6.1
    Stable,
    /// The one in its backports
    Backports,
    /// Debian 13's own. On aarch64, the one with 16 KiB pages, under Debian 13's programs
    Debian13,
}

impl Kernel {
    /// The suite whose programs go with it.
    pub fn release(self) -> &'static str {
        if self == Self::Debian13 { "trixie" } else { "bookworm" }
    }

    /// A folder with `vmlinuz`, and `modules` whose names give the order in which to load them.
    pub fn fetch(self, cpu: Cpu) -> Result<PathBuf> {
        let suite = if self == Self::Backports { "bookworm-backports" } else { self.release() };
        cache::provide(&cpu.cache_name(&format!("kernels/{suite}")), MODULES, |folder| {
            let (suite, scratch) = (Suite::open(suite, cpu)?, tempfile::tempdir()?);
            // The smaller cloud kernel has no 9p.
            let pages = if (self, cpu) == (Self::Debian13, Cpu::Aarch64) { "-16k" } else { "" };
            let package =
                suite.first_dependency(&format!("linux-image-{}{pages}", cpu.debian_name()))?;
            let root = scratch.path();
            suite.unpack_alone(&package, root)?;
            fs::create_dir_all(folder.join("modules"))?;
            let image = find(&root.join("boot"), "vmlinuz-*")?.context("no kernel image")?;
            fs::copy(image, folder.join("vmlinuz"))?;
            for (index, name) in MODULES.split_whitespace().enumerate() {
                if let Some(module) = find(root, &format!("{name}.ko*"))? {
                    let name = module.file_name().unwrap_or_default().display();
                    fs::copy(&module, folder.join(format!("modules/{index:02}-{name}")))?;
                }
            }
            Ok(())
        })
    }
}

fn find(folder: &Path, pattern: &str) -> Result<Option<PathBuf>> {
    let found = output(Command::new("find").arg(folder).args(["-type", "f", "-name", pattern]))?;
    Ok(found.lines().next().map(PathBuf::from))
}
