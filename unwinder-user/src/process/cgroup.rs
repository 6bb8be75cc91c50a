//! Control groups, version 2.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Pid;

const CGROUP2_MAGIC: u64 = 0x6367_7270;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cgroup v2 is not mounted")]
    NotMounted,
    #[error("there is no cgroup {} (cgroup v2 is mounted at {})", .0.display(), .1.display())]
    NotFound(PathBuf, PathBuf),
}

pub struct Cgroup {
    folder: PathBuf,
    pub id: u64,
}

impl Cgroup {
    /// From its folder, or from its path as /proc/PID/cgroup spells it.
    pub fn find(path: &Path) -> Result<Self, Error> {
        let open = |folder: PathBuf| {
            let is_cgroup = rustix::fs::statfs(&folder).ok()?.f_type as u64 == CGROUP2_MAGIC;
            let id =
                folder.metadata().ok().filter(|metadata| is_cgroup && metadata.is_dir())?.ino();
            Some(Self { folder, id })
        };
        if let Some(cgroup) = open(path.into()) {
            return Ok(cgroup);
        }
        let mount = mount_point().ok_or(Error::NotMounted)?;
        open(mount.join(path.strip_prefix("/").unwrap_or(path)))
            .ok_or(Error::NotFound(path.into(), mount))
    }

    /// The processes in this cgroup and in those below it.
    pub fn members(&self) -> Vec<Pid> {
        let (mut members, mut folders) = (Vec::new(), vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            let listed = std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            members.extend(
                listed.lines().filter_map(|pid| pid.parse::<Pid>().ok()).filter(|pid| *pid != 0),
            );
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(below.map(|entry| entry.path()));
        }
        members
    }
}

pub fn mount_point() -> Option<PathBuf> {
    let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?;
    mounts.into_iter().find(|mount| mount.fs_type == "cgroup2").map(|mount| mount.mount_point)
}
