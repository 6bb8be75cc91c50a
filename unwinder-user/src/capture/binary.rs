//! The mapped files, each shared by all the processes that map it.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::cfi::FileRules;
use crate::cpython::Contents;
use crate::elf::{self, ElfFile};
use crate::process::{self, Access, MappedFile, Pid, Region};
use crate::profile::{Frame, Module};

/// A file that no process maps is kept this long, for the next short-lived one.
const IDLE_LIFETIME: u64 = 30_000_000_000;
const MOST_IDLE: usize = 512;

pub struct Binary {
    /// Names the file's rules in the kernel.
    pub source: u32,
    pub elf: ElfFile,
    pub module: Arc<Module>,
    pub python: Contents,
    pub rules: RefCell<FileRules>,
    /// The frames at each address that has been named.
    pub names: RefCell<FxHashMap<u64, Rc<[Frame]>>>,
    /// The view of the first process to map the file, in which its companions are looked for.
    pub access: Option<Rc<Access>>,
    pub debug_file: OnceCell<Option<ElfFile>>,
    greenlet_starts: OnceCell<Vec<Range<u64>>>,
    used_at: Cell<u64>,
}

impl Binary {
    /// Whether this is the greenlet module, whose frames end a greenlet's own stack.
    pub fn switches_greenlets(&self) -> bool {
        self.module.path.rsplit('/').next().is_some_and(|name| name.starts_with("_greenlet."))
    }

    /// For that module: whether `address` is in the function that a new greenlet runs first.
    pub fn starts_greenlets_at(&self, address: u64) -> bool {
        const NAME: &[u8] = b"inner_bootstrap";
        let starts = self.greenlet_starts.get_or_init(|| {
            let found =
                self.elf.symbols_named(|name| name.windows(NAME.len()).any(|it| it == NAME));
            found.into_iter().map(|(_, range)| range).collect()
        });
        starts.iter().any(|start| start.contains(&address))
    }

    pub fn is_c_library(&self) -> bool {
        let name = self.module.path.rsplit('/').next().unwrap_or_default();
        ["libc.", "libc-", "libpthread", "ld-musl"].iter().any(|prefix| name.starts_with(prefix))
    }
}

/// What is behind an executable mapping.
pub enum Opened {
    Binary(Rc<Binary>),
    /// Anonymous memory, or a file that a program writes its code to.
    Generated,
    Unreadable,
}

/// Many builds have no build id, and a file can be rewritten in place.
#[derive(PartialEq)]
struct Identity {
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

#[derive(Default)]
pub struct Binaries {
    files: FxHashMap<MappedFile, (Option<Identity>, Rc<Binary>)>,
    last_source: u32,
}

impl Binaries {
    pub fn new_source(&mut self) -> u32 {
        self.last_source = self.last_source.wrapping_add(1);
        self.last_source
    }

    pub fn open(
        &mut self,
        pid: Pid,
        region: &Region,
        access: Option<&Rc<Access>>,
        now: u64,
    ) -> Opened {
        // The vDSO of a 32-bit process is another one, and lies below 4 GiB.
        let is_vdso = region.file.path == Path::new("[vdso]") && region.range.start >> 32 != 0;
        if region.file.inode == 0 && !is_vdso {
            return Opened::Generated;
        }
        let known = self.files.get(&region.file);
        let file = match known {
            Some(_) if is_vdso => None,
            _ if is_vdso => process::own_vdso().ok(),
            _ => process::open_mapped(pid, region).ok(),
        };
        let identity = file.as_ref().and_then(identify);
        let binary = match (known, file) {
            // If the process is gone, so is the way to its file, but a sibling has opened it.
            (Some((own, binary)), file) if file.is_none() || *own == identity => binary.clone(),
            (_, None) if region.file.path.starts_with("/dev/zero") => return Opened::Generated,
            (_, None) => return Opened::Unreadable,
            (_, Some(file)) => match ElfFile::new(file) {
                Ok(elf) => self.add(&region.file, identity, elf, access),
                Err(elf::Error::NotElf) => return Opened::Generated,
                Err(_) => return Opened::Unreadable,
            },
        };
        binary.used_at.set(now);
        Opened::Binary(binary)
    }

    fn add(
        &mut self,
        mapped: &MappedFile,
        identity: Option<Identity>,
        elf: ElfFile,
        access: Option<&Rc<Access>>,
    ) -> Rc<Binary> {
        let python = Contents::of(&elf);
        if let Some(build) = python.build.as_ref().filter(|build| build.layout.is_none()) {
            let version = build.version.map_or(String::new(), |version| format!(" {version}"));
            let path = mapped.path.to_string_lossy();
            log::warn!(
                "{} is a CPython{version} that this unwinder cannot read: it has native stacks only",
                path.escape_debug()
            );
        }
        let module = Arc::new(Module {
            path: mapped.path.to_string_lossy().into(),
            build_id: elf.build_id.as_ref().map(|id| elf::hex(id).into()),
            is_interpreter: python.build.is_some(),
        });
        let binary = Rc::new(Binary {
            source: self.new_source(),
            elf,
            module,
            python,
            rules: RefCell::default(),
            names: RefCell::default(),
            access: access.cloned(),
            debug_file: OnceCell::new(),
            greenlet_starts: OnceCell::new(),
            used_at: Cell::new(0),
        });
        self.files.insert(mapped.clone(), (identity, binary.clone()));
        binary
    }

    /// Closes the files that nothing has needed for a while.
    pub fn close_idle(&mut self, now: u64) {
        let mut idle = 0;
        self.files.retain(|_, (_, binary)| {
            if Rc::strong_count(binary) > 1 {
                binary.used_at.set(now);
                return true;
            }
            idle += 1;
            idle <= MOST_IDLE && now.saturating_sub(binary.used_at.get()) < IDLE_LIFETIME
        });
    }
}

fn identify(file: &File) -> Option<Identity> {
    let metadata = file.metadata().ok()?;
    Some(Identity {
        inode: (metadata.dev(), metadata.ino()),
        size: metadata.len(),
        modified: (metadata.mtime(), metadata.mtime_nsec()),
        changed: (metadata.ctime(), metadata.ctime_nsec()),
    })
}
