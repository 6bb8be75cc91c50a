//! The CPUs that unwinder runs on, and the tools that build for one on another.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::Result;

use crate::command::on_path;
use crate::{cache, packages};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Cpu {
    X86_64,
    Aarch64,
}

impl FromStr for Cpu {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|cpu| cpu.name() == name).ok_or("not x86_64 or aarch64")
    }
}

impl Cpu {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];
    /// The one that runs this program.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    /// Where the cache keeps this CPU's own form of `name`.
    pub fn cache_name(self, name: &str) -> String {
        if self == Self::X86_64 { name.to_owned() } else { format!("{}/{name}", self.name()) }
    }

    /// The command that runs a statically linked program for this CPU.
    pub fn run(self, program: &Path) -> Result<Command> {
        if self == Self::HOST {
            return Ok(Command::new(program));
        }
        let root = packages::debian("tools/qemu-user", &["qemu-user"])?;
        let mut qemu = Command::new(root.join(format!("usr/bin/qemu-{}", self.name())));
        let libraries = root.join(format!("usr/lib/{}-linux-gnu", Self::HOST.name()));
        qemu.env("LD_LIBRARY_PATH", libraries).arg(program);
        Ok(qemu)
    }

    /// `gcc` or `ar`, for programs that run on this CPU.
    pub fn tool(self, tool: &str) -> Result<PathBuf> {
        if self == Self::HOST {
            return Ok(if tool == "gcc" { "cc" } else { tool }.into());
        }
        let name = self.name();
        // Only what the system lacks is unpacked, and half of a compiler is of no use.
        if let Ok(installed) = on_path(&format!("{name}-linux-gnu-g++")) {
            return Ok(installed.with_file_name(format!("{name}-linux-gnu-{tool}")));
        }
        let compiler = format!("g++-{}-linux-gnu", name.replace('_', "-"));
        let library = format!("libc6-dev-{}-cross", self.debian_name());
        let root = packages::debian(&format!("tools/{name}-packages"), &[&compiler, &library])?;
        let folder = cache::provide(&format!("tools/{name}"), "gcc ar", |folder| {
            fs::create_dir_all(folder)?;
            let (root, host) = (root.display(), Self::HOST.name());
            let sysroot = format!("--sysroot={root}");
            for (tool, option) in [("gcc", sysroot.as_str()), ("ar", "")] {
                let script = format!(
                    "#!/bin/sh\nLD_LIBRARY_PATH={root}/usr/lib/{host}-linux-gnu PATH={root}/usr/bin:$PATH \
                     exec {name}-linux-gnu-{tool} {option} \"$@\"\n"
                );
                fs::write(folder.join(tool), script)?;
                fs::set_permissions(folder.join(tool), fs::Permissions::from_mode(0o755))?;
            }
            Ok(())
        })?;
        Ok(folder.join(tool))
    }
}
