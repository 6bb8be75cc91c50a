//! Opens any file that can be read, telling its format from its content.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;

use super::error::{Fault, Place, ReadError};
use super::lines::{Lines, Utf16};
use super::{folded, limits, perf_script, pprof};
use crate::profile::Profile;

const HEAD_BYTES: u64 = 4096;

pub enum Input<'a> {
    Pprof(Profile),
    Folded(Profile),
    PerfScript(Profile),
    /// Still unread, because it takes perf to unwind and name it.
    PerfData(Box<dyn Read + 'a>),
}

pub fn read<'a>(source: impl Read + 'a) -> Result<Input<'a>, ReadError> {
    let (mut head, mut source) = peek(source)?;
    if head.starts_with(b"\x1f\x8b") {
        (head, source) = peek(Gunzip::new(source))?;
    }
    let foreign = |what: &str| Err(Fault::Foreign(what.into()).at(Place::Byte(0)));
    match head.as_slice() {
        [b'P', b'E', b'R', b'F', b'I', b'L', b'E', b'2', ..] => Ok(Input::PerfData(source)),
        [0xff, 0xfe, ..] => text(Utf16::new(source, u16::from_le_bytes)),
        [0xfe, 0xff, ..] => text(Utf16::new(source, u16::from_be_bytes)),
        [0x1f, 0x8b, ..] => foreign("it was gzipped twice"),
        head if pprof::recognise(head) => Ok(Input::Pprof(pprof::read(source)?)),
        head if head.contains(&0) => foreign("this is binary data of an unknown kind"),
        _ => text(source),
    }
}

fn text<'a>(source: impl Read) -> Result<Input<'a>, ReadError> {
    let mut lines = Lines::new(source);
    let Some(first) = lines.peek()? else { return Err(Fault::Empty.into()) };
    match perf_script::recognise(first) {
        true => perf_script::read(&mut lines).map(Input::PerfScript),
        false => folded::read(&mut lines).map(Input::Folded),
    }
}

/// The first bytes, and a reader that still yields them.
fn peek<'a>(mut source: impl Read + 'a) -> Result<(Vec<u8>, Box<dyn Read + 'a>), ReadError> {
    let mut head = Vec::new();
    let outcome = source.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
    outcome.map_err(|error| Fault::from(error).at(Place::Byte(head.len() as u64)))?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(source))))
}

/// Unpacks gzip, and refuses a bomb.
struct Gunzip<R: BufRead> {
    decoder: MultiGzDecoder<io::Take<R>>,
    unpacked: u64,
}

impl<R: Read> Gunzip<BufReader<R>> {
    fn new(source: R) -> Self {
        Self { decoder: MultiGzDecoder::new(BufReader::new(source).take(u64::MAX)), unpacked: 0 }
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::other(Fault::Damaged(format!("gzip: {error}")))
            }
            _ => error,
        })?;
        self.unpacked += length as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > limits::GZIP_FREE_BYTES.max(packed.saturating_mul(limits::GZIP_RATIO)) {
            let limit = format!("gzip that unpacks to {} times its size", limits::GZIP_RATIO);
            return Err(io::Error::other(Fault::TooLarge(limit)));
        }
        Ok(length)
    }
}
