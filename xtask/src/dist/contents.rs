//! The files that every package holds, laid out as under `/usr`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use unwinder_testkit::checkout;
use unwinder_testkit::command::output;

use super::notices;

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/unwinder"),
    ("zsh", "share/zsh/site-functions/_unwinder"),
    ("fish", "share/fish/vendor_completions.d/unwinder.fish"),
];
const DOCUMENTS: [&str; 5] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs", "examples"];
const DEPLOYMENT: [&str; 3] = ["agent.toml", "unwinder.service", "daemonset.yaml"];

pub struct Contents {
    prefix: TempDir,
    pub is_static: bool,
}

impl Contents {
    pub fn of(binary: PathBuf) -> Result<Self> {
        let prefix = tempfile::tempdir()?;
        let at = |relative: &str| prefix.path().join(relative);
        output(Command::new("install").arg("-Ds").arg(&binary).arg(at("bin/unwinder")))?;
        for (shell, path) in COMPLETIONS {
            write(&at(path), output(Command::new(&binary).args(["completions", shell]))?)?;
        }
        output(Command::new(&binary).arg("manual").arg(at("share/man/man1")))?;
        let documents = at("share/doc/unwinder");
        write(&documents.join("THIRD-PARTY"), notices::text()?)?;
        output(Command::new("cp").arg("-R").args(DOCUMENTS.map(checkout)).arg(&documents))?;
        for name in DEPLOYMENT {
            write(&documents.join("deploy").join(name), fs::read(checkout("deploy").join(name))?)?;
        }
        output(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(prefix.path()))?;
        let dynamic_section = output(Command::new("readelf").arg("--dynamic").arg(&binary))?;
        Ok(Self { prefix, is_static: !dynamic_section.contains("(NEEDED)") })
    }

    pub fn copy_to(&self, prefix: &Path) -> Result<()> {
        fs::create_dir_all(prefix)?;
        output(Command::new("cp").arg("-RpT").arg(self.prefix.path()).arg(prefix)).map(drop)
    }
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    Ok(fs::write(path, content)?)
}
