//! Follows an output's path one step at a time, so that no other user can redirect it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

const MOST_LINKS: usize = 40;

/// A name in a folder that is held open, and so cannot be swapped during a recording.
pub struct Destination {
    pub folder: OwnedFd,
    pub name: OsString,
    pub present: Present,
}

/// What has the name now.
pub enum Present {
    Nothing,
    File(Stat),
    /// A device or a FIFO.
    Stream,
    /// A link in /proc to an open file, as a shell's `>(command)` gives.
    OpenFile,
}

impl Destination {
    /// Follows only the links of root, of this process's user and of `caller`.
    pub fn find(path: &Path, caller: Option<u32>) -> io::Result<Self> {
        let trusted = [0, rustix::process::geteuid().as_raw(), caller.unwrap_or(0)];
        if path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        let mut folder = open(fs::CWD, OsStr::new(if path.has_root() { "/" } else { "." }))?;
        let mut rest = steps(path);
        let mut links = 0;
        while let Some(name) = rest.pop() {
            let entry = match open(&folder, &name) {
                Err(Errno::NOENT) if rest.is_empty() => {
                    return Ok(Self { folder, name, present: Present::Nothing });
                }
                entry => entry?,
            };
            let status = fs::fstat(&entry)?;
            let present = match FileType::from_raw_mode(status.st_mode) {
                FileType::Symlink | FileType::Fifo if !trusted.contains(&status.st_uid) => {
                    let why = format!("{} is another user's symbolic link or FIFO", name.display());
                    return Err(io::Error::other(why));
                }
                FileType::Symlink if rest.is_empty() && is_proc(&folder) => Present::OpenFile,
                FileType::Symlink if links == MOST_LINKS => return Err(Errno::LOOP.into()),
                FileType::Symlink => {
                    links += 1;
                    let target = fs::readlinkat(&entry, "", Vec::new())?;
                    rest.extend(steps(Path::new(OsStr::from_bytes(target.as_bytes()))));
                    continue;
                }
                FileType::Directory => {
                    folder = entry;
                    continue;
                }
                _ if !rest.is_empty() => return Err(Errno::NOTDIR.into()),
                FileType::RegularFile => Present::File(status),
                FileType::Socket => return Err(io::Error::other("it is a socket")),
                _ => Present::Stream,
            };
            return Ok(Self { folder, name, present });
        }
        Err(Errno::ISDIR.into())
    }
}

/// Last first. An absolute path begins with the step `/`.
fn steps(path: &Path) -> Vec<OsString> {
    path.iter().rev().map(OsStr::to_owned).collect()
}

fn open(folder: impl std::os::fd::AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn is_proc(folder: &OwnedFd) -> bool {
    fs::fstatfs(folder).is_ok_and(|system| system.f_type == fs::PROC_SUPER_MAGIC)
}
