//! A cgroup of one's own, to sample without touching anybody else's processes.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

/// Dropping it kills what is left in it.
pub struct Cgroup {
    pub folder: PathBuf,
}

impl Cgroup {
    pub fn new() -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let mount =
            mounts.find(|fields| fields[2] == "cgroup2").context("cgroup v2 is not mounted")?;
        let name = format!(
            "unwinder-test-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        Self::at(PathBuf::from(mount[1]).join(name))
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Self::at(self.folder.join(name))
    }

    fn at(folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self { folder })
    }

    /// The words that run the command after them in this cgroup.
    pub fn words(&self) -> Vec<String> {
        let procs = self.folder.join("cgroup.procs").display().to_string();
        ["sh", "-c", "echo $$ > \"$0\" && exec \"$@\"", &procs].map(str::to_owned).into()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.folder.join("cgroup.kill"), "1");
        while fs::read_to_string(self.folder.join("cgroup.events"))
            .is_ok_and(|events| events.contains("populated 1"))
        {
            std::thread::yield_now();
        }
        let _ = fs::remove_dir(&self.folder);
    }
}
