//! Finds the separate debug file of a stripped binary.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::elf::{ElfFile, hex};
use crate::process::Access;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Looks in `folders` and the system's folder, then under the target's own root.
pub fn find_debug_file(
    elf: &ElfFile,
    path: &Path,
    folders: &[PathBuf],
    target: Option<&Access>,
) -> Option<ElfFile> {
    let beside = path.parent().unwrap_or(Path::new("/"));
    let by_id = elf
        .build_id
        .as_ref()
        .map(|id| format!(".build-id/{}/{}.debug", hex(&id[..1]), hex(&id[1..])));
    // The link is the target's word, so it may not lead out of a folder.
    let link = elf.debug_link().filter(|(name, _)| !name.contains('/'));
    let link_name = link.as_ref().map(|(name, _)| name);
    let in_folder = |folder: &Path| {
        let mirrored = folder.join(beside.strip_prefix("/").unwrap_or(beside));
        let linked =
            link_name.into_iter().flat_map(|name| [folder.join(name), mirrored.join(name)]);
        by_id.iter().map(|name| folder.join(name)).chain(linked).collect::<Vec<_>>()
    };
    let own =
        folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)]).flat_map(in_folder);
    let near = link_name
        .into_iter()
        .flat_map(|name| [beside.join(name), beside.join(".debug").join(name)]);
    let targets = near.chain(in_folder(Path::new(SYSTEM_FOLDER)));
    let files = own.filter(|path| path.is_file()).map(File::open);
    let files = files.chain(targets.filter_map(|path| Some(target?.open(&path))));
    files.filter_map(|file| ElfFile::new(file.ok()?).ok()).find(|debug| {
        let is_twin = match (&elf.build_id, &debug.build_id, &link) {
            (Some(own), Some(theirs), _) => own == theirs,
            (_, _, Some((_, sum))) => checksum(debug).is_ok_and(|found| found == *sum),
            _ => false,
        };
        is_twin && debug.has_local_symbols() && debug.is_bolted() == elf.is_bolted()
    })
}

fn checksum(elf: &ElfFile) -> io::Result<u32> {
    const LARGEST: u64 = 4 << 30;
    let (mut sum, mut chunk, mut offset) = (crc32fast::Hasher::new(), vec![0; 1 << 16], 0);
    while offset < LARGEST && elf.size < LARGEST {
        match elf.file().read_at(&mut chunk, offset)? {
            0 => return Ok(sum.finalize()),
            length => {
                sum.update(&chunk[..length]);
                offset += length as u64;
            }
        }
    }
    Err(io::ErrorKind::FileTooLarge.into())
}
