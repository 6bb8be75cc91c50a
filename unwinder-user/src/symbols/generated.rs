//! Reads what a process says about its generated code: a perf map, or a jitdump.
//!
//! Both grow while they are read, and may end in the middle of a record.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use crate::profile::Text;

/// The most that one call reads, so that a huge file cannot hold up sampling.
const CHUNK: usize = 1 << 20;
const LONGEST_NAME: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct GeneratedCode {
    pub range: Range<u64>,
    pub name: Text,
    pub eh_frame: Option<Rc<[u8]>>,
}

impl GeneratedCode {
    fn new(address: u64, size: u64, name: &[u8], eh_frame: Option<Rc<[u8]>>) -> Option<Self> {
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]);
        (size > 0).then_some(Self {
            range: address..address.checked_add(size)?,
            name: name.into(),
            eh_frame,
        })
    }

    pub fn is_python_trampoline(&self) -> bool {
        self.name.starts_with("py::")
    }
}

fn read_chunk(file: &File, offset: u64) -> Vec<u8> {
    let left = file.metadata().map_or(0, |metadata| metadata.len().saturating_sub(offset));
    let mut bytes = vec![0; left.min(CHUNK as u64) as usize];
    let length = file.read_at(&mut bytes, offset).unwrap_or(0);
    bytes.truncate(length);
    bytes
}

pub struct PerfMap {
    file: File,
    offset: u64,
}

impl PerfMap {
    pub fn new(file: File) -> Self {
        Self { file, offset: 0 }
    }

    /// The entries that were added since the last call.
    pub fn read_more(&mut self) -> Vec<GeneratedCode> {
        let bytes = read_chunk(&self.file, self.offset);
        let overlong = if bytes.len() == CHUNK { CHUNK } else { 0 };
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(overlong, |at| at + 1);
        self.offset += whole as u64;
        bytes[..whole].split(|byte| *byte == b'\n').filter_map(perf_map_line).collect()
    }
}

fn perf_map_line(line: &[u8]) -> Option<GeneratedCode> {
    let mut fields = line.trim_ascii().splitn(3, |byte| *byte == b' ');
    let mut hex = || {
        u64::from_str_radix(std::str::from_utf8(fields.next()?).ok()?.trim_start_matches("0x"), 16)
            .ok()
    };
    GeneratedCode::new(hex()?, hex()?, fields.next()?, None)
}

pub struct JitDump {
    file: File,
    /// Zero until the header has been read.
    offset: u64,
    /// The table for the code that is loaded next.
    eh_frame: Option<Rc<[u8]>>,
}

impl JitDump {
    const MAGIC: u32 = 0x4a69_5444;
    const HEADER_SIZE: u32 = 40;
    const RECORD_HEADER_SIZE: usize = 16;
    const CODE_LOAD: u32 = 0;
    const UNWINDING_INFO: u32 = 4;

    pub fn new(file: File) -> Self {
        Self { file, offset: 0, eh_frame: None }
    }

    /// The code that was added since the last call.
    pub fn read_more(&mut self) -> Vec<GeneratedCode> {
        if self.offset == 0 {
            let mut header = [0; 12];
            let is_whole = self.file.read_exact_at(&mut header, 0).is_ok();
            match (u32_at(&header, 0), u32_at(&header, 8)) {
                (Some(Self::MAGIC), Some(size @ Self::HEADER_SIZE..)) if is_whole => {
                    self.offset = size.into()
                }
                _ => return Vec::new(),
            }
        }
        let bytes = read_chunk(&self.file, self.offset);
        let (mut rest, mut found) = (&bytes[..], Vec::new());
        while let (Some(kind), Some(size)) = (u32_at(rest, 0), u32_at(rest, 4)) {
            let size = size as usize;
            // A record that is larger than a chunk is mostly code, which is not needed.
            let is_oversized = size > CHUNK && rest.len() == CHUNK;
            if size < Self::RECORD_HEADER_SIZE || (size > rest.len() && !is_oversized) {
                break;
            }
            let (record, after) = rest.split_at(size.min(rest.len()));
            let body = &record[Self::RECORD_HEADER_SIZE..];
            match kind {
                Self::UNWINDING_INFO => self.eh_frame = eh_frame(body),
                Self::CODE_LOAD => found.extend(code_load(body, self.eh_frame.take())),
                _ => {}
            }
            self.offset += size as u64;
            rest = after;
        }
        found
    }
}

fn code_load(body: &[u8], eh_frame: Option<Rc<[u8]>>) -> Option<GeneratedCode> {
    let name = body.get(40..)?.split(|byte| *byte == 0).next()?;
    GeneratedCode::new(u64_at(body, 16)?, u64_at(body, 24)?, name, eh_frame)
}

/// The data is `.eh_frame` and then `.eh_frame_hdr`.
fn eh_frame(body: &[u8]) -> Option<Rc<[u8]>> {
    let size = u64_at(body, 0)?.checked_sub(u64_at(body, 8)?)?;
    Some(body.get(24..)?.get(..size.try_into().ok()?)?.into())
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// What a reader finds in a file that grows by one byte between its calls.
    fn read_as_it_grows<R>(
        bytes: &[u8],
        new: fn(File) -> R,
        more: fn(&mut R) -> Vec<GeneratedCode>,
    ) -> Vec<GeneratedCode> {
        let mut file = tempfile::tempfile().unwrap();
        let mut reader = new(file.try_clone().unwrap());
        let mut found = more(&mut reader);
        for byte in bytes {
            file.write_all(&[*byte]).unwrap();
            found.extend(more(&mut reader));
        }
        found
    }

    fn jitdump() -> Vec<u8> {
        let record = |kind: u32, words: &[u64], rest: &[u8]| {
            let size = (16 + words.len() * 8 + rest.len()) as u32;
            [
                &kind.to_le_bytes(),
                &size.to_le_bytes(),
                &[0; 8][..],
                bytemuck::cast_slice(words),
                rest,
            ]
            .concat()
        };
        let header = bytemuck::cast_slice(&[JitDump::MAGIC, 1, 40, 62, 0, 1, 0, 0, 0, 0]).to_vec();
        let load = |address, name| record(0, &[0, address, address, 3, 0], name);
        [
            header,
            record(4, &[7, 2, 0], b"tablehd"),
            load(0x1000, b"first\0abc"),
            load(0x2000, b"second\0abc"),
        ]
        .concat()
    }

    #[test]
    fn a_jitdump_that_ends_anywhere_gives_each_record_once() {
        let expected = [
            GeneratedCode {
                range: 0x1000..0x1003,
                name: "first".into(),
                eh_frame: Some(b"table"[..].into()),
            },
            GeneratedCode { range: 0x2000..0x2003, name: "second".into(), eh_frame: None },
        ];
        assert_eq!(read_as_it_grows(&jitdump(), JitDump::new, JitDump::read_more), expected);
    }

    #[test]
    fn a_damaged_jitdump_gives_no_more_than_it_held() {
        for (at, value) in (0..jitdump().len()).flat_map(|at| [(at, 0), (at, 0xff)]) {
            let mut bytes = jitdump();
            bytes[at] = value;
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            assert!(JitDump::new(file).read_more().len() <= 2);
        }
    }

    #[test]
    fn a_perf_map_gives_whole_lines_and_skips_bad_ones() {
        let text = b"1000 20 py::f:/a b.py\nnonsense\nffffffffffffffff 9 wraps\n0x2000 0x10 kernel\r\n3000 8 cut";
        let found = read_as_it_grows(text, PerfMap::new, PerfMap::read_more);
        let found: Vec<_> = found.iter().map(|code| (code.range.clone(), &*code.name)).collect();
        assert_eq!(found, [(0x1000..0x1020, "py::f:/a b.py"), (0x2000..0x2010, "kernel")]);
    }
}
