//! A process's executable mappings.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{Pid, live_thread, proc_path};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub device: (u32, u32),
    /// Zero if no file is behind the mapping.
    pub inode: u64,
    /// As the kernel gives it, but without ` (deleted)`.
    pub path: PathBuf,
}

impl MappedFile {
    pub fn new(device: (u32, u32), inode: u64, path: &[u8]) -> Self {
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        Self { device, inode, path: OsStr::from_bytes(path).into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub range: Range<u64>,
    pub offset: u64,
    pub file: MappedFile,
}

pub fn executable_regions(pid: Pid) -> io::Result<Vec<Region>> {
    let maps = std::fs::read(proc_path(live_thread(pid), "maps"))?;
    Ok(maps.split(|byte| *byte == b'\n').filter_map(executable_region).collect())
}

/// The `procfs` crate refuses a whole file for one path that is not UTF-8.
fn executable_region(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let file = MappedFile::new((hex(major)? as u32, hex(minor)? as u32), inode.parse().ok()?, path);
    permissions.contains('x').then_some(Region {
        range: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        file,
    })
}

/// Values by range of addresses. The kernel reports no unmapping, so a new range replaces what
/// it overlaps.
#[derive(Clone, Debug)]
pub struct RegionMap<T> {
    by_start: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for RegionMap<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<T: Clone> RegionMap<T> {
    pub fn get(&self, address: u64) -> Option<(Range<u64>, &T)> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    /// From the highest down.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let below = self.by_start.range(..range.end).rev();
        let below = below.map(|(start, (end, value))| (*start..*end, value));
        below.take_while(move |(found, _)| found.end > range.start)
    }

    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn insert(&mut self, range: Range<u64>, value: T) {
        let replaced: Vec<_> =
            self.overlapping(range.clone()).map(|(old, value)| (old, value.clone())).collect();
        for (old, value) in replaced {
            self.by_start.remove(&old.start);
            for rest in [old.start..range.start, range.end..old.end] {
                if !rest.is_empty() {
                    self.by_start.insert(rest.start, (rest.end, value.clone()));
                }
            }
        }
        self.by_start.insert(range.start, (range.end, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_range_cuts_the_ones_that_it_overlaps() {
        let mut map = RegionMap::default();
        map.insert(10..50, 'a');
        map.insert(50..60, 'b');
        map.insert(20..30, 'c');
        map.insert(40..55, 'd');
        let all: Vec<_> = map.overlapping(0..100).map(|(range, value)| (range, *value)).collect();
        assert_eq!(
            all,
            [(55..60, 'b'), (40..55, 'd'), (30..40, 'a'), (20..30, 'c'), (10..20, 'a')]
        );
        assert_eq!(map.get(60), None);
    }

    #[test]
    fn a_path_may_hold_spaces_and_any_bytes() {
        let region =
            executable_region(b"1000-3000 r-xp 00002000 fe:01 42     /a b/\xff.so (deleted)")
                .unwrap();
        assert_eq!(
            region,
            Region {
                range: 0x1000..0x3000,
                offset: 0x2000,
                file: MappedFile::new((0xfe, 1), 42, b"/a b/\xff.so")
            }
        );
        assert_eq!(executable_region(b"1000-3000 rw-p 00000000 00:00 0 "), None);
    }
}
