//! Opens files that a target names. The agent is privileged and the target is not trusted.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags, ResolveFlags, SealFlags, StatxFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, Gid, Uid};

use super::{Pid, ProcessMemory, Region, executable_regions, live_thread, proc_path};

/// Opens nothing yet, so a device or a FIFO has no effect.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A process's view of the file system and its credentials, which outlive it.
pub struct Access {
    root: Arc<OwnedFd>,
    working_folder: PathBuf,
    pub user: u32,
    group: u32,
    groups: Vec<u32>,
    /// As the process itself sees it.
    pub own_pid: Pid,
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        (self.own_pid, self.user, self.group) == (other.own_pid, other.user, other.group)
            && (&self.groups, &self.working_folder) == (&other.groups, &other.working_folder)
            && Arc::ptr_eq(&self.root, &other.root)
    }
}

impl Access {
    pub fn of(pid: Pid) -> io::Result<Self> {
        let thread = live_thread(pid);
        let root = shared(rustix::fs::open(proc_path(thread, "root"), HANDLE, Mode::empty())?)?;
        let status = std::fs::read(proc_path(thread, "status"))?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |key: &str| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
        };
        // The last of the four ids is the one that counts for files.
        let last = |key| numbers(key).pop().ok_or(io::ErrorKind::InvalidData);
        let working_folder = std::fs::read_link(proc_path(thread, "cwd"))?;
        Ok(Self {
            root,
            working_folder: inside_root(thread, &working_folder),
            user: last("Uid:")?,
            group: last("Gid:")?,
            groups: numbers("Groups:"),
            own_pid: last("NStgid:").unwrap_or(pid),
        })
    }

    /// A regular file under the process's root, which the process could read itself.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let file = self.open_unchecked(path)?;
        if self.user == 0 {
            return Ok(file);
        }
        self.as_process(|| self.open_unchecked(path)).unwrap_or_else(|| {
            // An agent that may not change its ids goes by the file's mode.
            let is_public = file.metadata()?.mode() & libc::S_IROTH != 0;
            let may_read = is_public || self.owns(&file);
            if may_read { Ok(file) } else { Err(io::ErrorKind::PermissionDenied.into()) }
        })
    }

    fn open_unchecked(&self, path: &Path) -> io::Result<File> {
        open_in_root(&self.root, &self.working_folder.join(path))
    }

    /// Whether the process's user owns `file`, as it must a perf map or a jitdump.
    pub fn owns(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|metadata| metadata.uid() == self.user)
    }

    /// The text of each of `paths` that the process itself may read, up to a size in bytes.
    pub fn read_sources(&self, paths: &[&Path], largest: u64) -> Vec<Option<String>> {
        let read = |path: &&Path| self.read_source(path, largest).ok();
        self.as_process(|| paths.iter().map(read).collect()).unwrap_or_default()
    }

    /// Does `work` with the process's credentials, if the agent may take them on.
    fn as_process<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Option<T> {
        // Credentials belong to a thread, and this one ends with the work.
        let worker = || self.assume().ok().map(|()| work());
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, worker).ok()?.join().ok()?
        })
    }

    fn assume(&self) -> io::Result<()> {
        let groups: Vec<_> = self.groups.iter().map(|group| Gid::from_raw(*group)).collect();
        let (user, group) = (Uid::from_raw(self.user), Gid::from_raw(self.group));
        // An agent that is not root cannot change its ids, and needs not for its own user.
        if rustix::process::geteuid().is_root() || rustix::process::geteuid() != user {
            rustix::thread::set_thread_groups(&groups)?;
            rustix::thread::set_thread_res_gid(group, group, group)?;
            rustix::thread::set_thread_res_uid(user, user, user)?;
        }
        let none = CapabilitySet::empty();
        let none = CapabilitySets { effective: none, permitted: none, inheritable: none };
        Ok(rustix::thread::set_capabilities(None, none)?)
    }

    fn read_source(&self, path: &Path, largest: u64) -> io::Result<String> {
        let file = self.open_unchecked(path)?;
        // The files of /proc claim to be empty, and /proc/self would be the agent.
        let size = file.metadata()?.len();
        if !(1..=largest).contains(&size) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::new();
        file.take(size).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// One descriptor for each root folder, however many processes have it.
fn shared(root: OwnedFd) -> io::Result<Arc<OwnedFd>> {
    static ROOTS: Mutex<BTreeMap<(u64, u64), Weak<OwnedFd>>> = Mutex::new(BTreeMap::new());
    let found =
        rustix::fs::statx(&root, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID)?;
    let (key, mut roots) =
        ((found.stx_mnt_id, found.stx_ino), ROOTS.lock().unwrap_or_else(PoisonError::into_inner));
    Ok(roots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
        let root = Arc::new(root);
        roots.retain(|_, root| root.strong_count() > 0);
        roots.insert(key, Arc::downgrade(&root));
        root
    }))
}

/// The kernel spells the paths of a process in a chroot from outside it.
fn inside_root(thread: Pid, path: &Path) -> PathBuf {
    let root = std::fs::read_link(proc_path(thread, "root")).unwrap_or_default();
    Path::new("/").join(path.strip_prefix(root).unwrap_or(path))
}

fn open_in_root(root: &OwnedFd, path: &Path) -> io::Result<File> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    open_regular(&rustix::fs::openat2(root, path, HANDLE, Mode::empty(), confined)?)
}

fn open_regular(handle: &OwnedFd) -> io::Result<File> {
    if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode).is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // A lease on the file would make a blocking open wait for its holder.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?
        .into())
}

/// The very file behind a mapping, even if it was deleted or its process has ended.
pub fn open_mapped(pid: Pid, region: &Region) -> io::Result<File> {
    let path = &region.file.path;
    // overlayfs shows another device than the mapping has, and may tag the inode's high bits.
    let checked = |file: File| match file.metadata()?.ino() as u32 == region.file.inode as u32 {
        true => Ok(file),
        false => Err(io::Error::from(io::ErrorKind::NotFound)),
    };
    let handle = |path: String| rustix::fs::open(path, HANDLE, Mode::empty());
    let through_mapping = |thread| {
        let link = proc_path(
            thread,
            &format!("map_files/{:x}-{:x}", region.range.start, region.range.end),
        );
        let file = open_regular(&handle(link.clone())?)?;
        let same_path = || std::fs::read_link(&link).is_ok_and(|target| target == *path);
        checked(file.try_clone()?).or_else(|error| if same_path() { Ok(file) } else { Err(error) })
    };
    through_mapping(pid).or_else(|_: io::Error| {
        let thread = live_thread(pid);
        let under = |root: String, path: &Path| checked(open_in_root(&handle(root)?, path)?);
        through_mapping(thread)
            .or_else(|_| under(proc_path(thread, "root"), path))
            .or_else(|_| under(proc_path(thread, "root"), &inside_root(thread, path)))
            .or_else(|_| under("/".into(), path))
    })
}

/// A file in memory that `fill` writes and nobody can change afterwards.
pub fn sealed_file(fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let mut file =
        rustix::fs::memfd_create("unwinder", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?
            .into();
    fill(&mut file)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(file)
}

/// The vDSO, which is the same in every 64-bit process.
pub fn own_vdso() -> io::Result<File> {
    let pid = std::process::id();
    let regions = executable_regions(pid)?;
    let vdso = regions.iter().find(|region| region.file.path == Path::new("[vdso]"));
    let range = &vdso.ok_or(io::ErrorKind::NotFound)?.range;
    let bytes = ProcessMemory::new(pid).bytes(range.start, (range.end - range.start) as usize);
    sealed_file(|file| file.write_all(&bytes.map_err(|_| io::ErrorKind::NotFound)?))
}
