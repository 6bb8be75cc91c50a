//! One output: checked before the work, and written whole or not at all after it.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{self, Access, AtFlags, Mode, OFlags};

use super::destination::{Destination, Present};

/// The user and group to whom a new file is given.
pub type Owner = Option<(u32, u32)>;

pub struct OutputFile {
    name: String,
    owner: Owner,
    /// `None` is standard output.
    destination: Option<Destination>,
}

impl OutputFile {
    /// Refuses a path that cannot be written. Changes nothing.
    pub fn prepare(path: &Path, owner: Owner) -> Result<Self> {
        let name = path.display().to_string();
        if matches!(&*name, "-" | "/dev/stdout" | "/dev/fd/1") {
            return Ok(Self { name: "standard output".into(), owner, destination: None });
        }
        let found = Destination::find(path, owner.map(|(user, _)| user));
        match found.and_then(|destination| check(&destination).map(|()| destination)) {
            Ok(destination) => Ok(Self { name, owner, destination: Some(destination) }),
            Err(error) => {
                let remedy = match error.kind() {
                    ErrorKind::NotFound => "create its folder, or name another file",
                    ErrorKind::IsADirectory => "name a file in it",
                    _ => "name a file that you may write",
                };
                Err(anyhow!("cannot write {name}: {error}; {remedy}"))
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is standard output, a device or a pipe, whose name says nothing of a format.
    pub fn is_stream(&self) -> bool {
        let present = self.destination.as_ref().map(|destination| &destination.present);
        !matches!(present, Some(Present::Nothing | Present::File(_)))
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.write_with(|out| out.write_all(bytes))
    }

    pub fn write_with(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let outcome = match &self.destination {
            None => buffered(io::stdout().lock(), fill),
            Some(stream) if self.is_stream() => {
                open_stream(stream).and_then(|it| buffered(it, fill))
            }
            Some(file) => replace(file, self.owner, fill),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.with_context(|| format!("cannot write {}", self.name)),
        }
    }
}

fn check(destination: &Destination) -> io::Result<()> {
    let Destination { folder, name, present } = destination;
    if !matches!(present, Present::Nothing) {
        fs::accessat(folder, name, Access::WRITE_OK, AtFlags::EACCESS)?;
    }
    if matches!(present, Present::Nothing | Present::File(_)) {
        Draft::create(destination)?;
    }
    Ok(())
}

fn buffered(
    out: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    fill(&mut out)?;
    out.flush()
}

fn open_stream(stream: &Destination) -> io::Result<File> {
    let flags = match stream.present {
        Present::OpenFile => OFlags::APPEND,
        _ => OFlags::NOFOLLOW,
    };
    let flags = flags | OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(fs::openat(&stream.folder, &stream.name, flags, Mode::empty())?.into())
}

fn replace(
    destination: &Destination,
    owner: Owner,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let draft = Draft::create(destination)?;
    // Some file systems have neither modes nor owners, and the profile matters more.
    if let Present::File(old) = &destination.present {
        let _ = fs::fchmod(&draft.file, Mode::from_raw_mode(old.st_mode & 0o775));
    }
    give(&draft.file, owner);
    buffered(&draft.file, fill)?;
    draft.file.sync_data()?;
    Ok(fs::renameat(&destination.folder, &draft.name, &destination.folder, &destination.name)?)
}

pub(super) fn give(file: &File, owner: Owner) {
    if let Some((user, group)) = owner
        && let Err(error) = std::os::unix::fs::fchown(file, Some(user), Some(group))
    {
        eprintln!("warning: cannot give an output to user {user}: {error}");
    }
}

/// A new file beside the destination. It is removed unless it was renamed.
struct Draft<'a> {
    beside: &'a Destination,
    name: String,
    file: File,
}

impl<'a> Draft<'a> {
    fn create(beside: &'a Destination) -> io::Result<Self> {
        let name = format!(".unwinder-{:016x}.tmp", RandomState::new().hash_one(()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&beside.folder, &name, flags, Mode::from_raw_mode(0o666))?.into();
        Ok(Self { beside, name, file })
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::unlinkat(&self.beside.folder, &self.name, AtFlags::empty());
    }
}
