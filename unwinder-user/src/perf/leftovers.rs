//! The files that a run of perf leaves outside its own folder.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::program::Error;

/// Removes them when it is dropped.
#[derive(Default)]
pub struct Leftovers {
    jitdumps: BTreeSet<PathBuf>,
    /// Of the processes that mapped code.
    pids: BTreeSet<u32>,
    /// What an earlier `perf inject` made, and someone may still need.
    earlier: BTreeSet<PathBuf>,
    owns_targets: bool,
}

impl Leftovers {
    /// Learns from the recorded mappings where `perf inject` will write.
    pub fn foresee(mut perf: Command, data: &Path, owns_targets: bool) -> Result<Self, Error> {
        perf.args(["script", "--show-mmap-events", "-F", "pid", "-i"]).arg(data);
        let mut child = perf.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut found = Self::default();
        for line in BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n') {
            found.note(&String::from_utf8_lossy(&line?));
        }
        child.wait()?;
        found.earlier = found.injected();
        found.owns_targets = owns_targets;
        Ok(found)
    }

    /// `1243 PERF_RECORD_MMAP2 1243/1243: [0x7f00(0x1000) @ 0 fe:00 77 0]: r-xp /tmp/jit-1243.dump`
    fn note(&mut self, line: &str) {
        let Some(pid) = line.split_whitespace().next().and_then(|pid| pid.parse().ok()) else {
            return;
        };
        self.pids.insert(pid);
        let path = line.find(" /").map(|start| Path::new(&line[start + 1..]));
        self.jitdumps.extend(path.filter(|path| jitdump_pid(path).is_some()).map(Path::to_owned));
    }

    pub fn has_jitdump(&self) -> bool {
        !self.jitdumps.is_empty()
    }

    /// `perf inject` writes `jitted-PID-N.so` beside the jitdump, one for each function.
    fn injected(&self) -> BTreeSet<PathBuf> {
        let folders = BTreeSet::from_iter(self.jitdumps.iter().filter_map(|dump| dump.parent()));
        let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let is_injected = |path: &PathBuf| {
            let name = path.file_name()?.to_str()?.strip_prefix("jitted-")?.strip_suffix(".so")?;
            let dump = path.with_file_name(format!("jit-{}.dump", name.split_once('-')?.0));
            self.jitdumps.contains(&dump).then_some(())
        };
        entries.map(|entry| entry.path()).filter(|path| is_injected(path).is_some()).collect()
    }
}

fn jitdump_pid(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix("jit-")?.strip_suffix(".dump")?.parse().ok()
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        let mut files = &self.injected() - &self.earlier;
        if self.owns_targets {
            // A child that outlives the command may still be writing its own.
            let has_ended = |pid: &&u32| !Path::new(&format!("/proc/{pid}")).exists();
            for pid in self.pids.iter().filter(has_ended) {
                files.insert(format!("/tmp/perf-{pid}.map").into());
                files.insert(format!("/tmp/jit-{pid}.dump").into());
            }
        }
        files.iter().for_each(|file| drop(fs::remove_file(file)));
    }
}
