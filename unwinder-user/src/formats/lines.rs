//! The lines of a text file, however it was saved.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use super::error::{Fault, Place, ReadError};
use super::limits;

/// Yields the lines that are neither blank nor comments. Bytes that are not UTF-8 are replaced.
pub struct Lines<R> {
    source: BufReader<R>,
    bytes: Vec<u8>,
    line: String,
    number: u64,
    after_return: bool,
    peeked: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R) -> Self {
        let source = BufReader::with_capacity(1 << 16, source);
        let (bytes, line) = Default::default();
        Self { source, bytes, line, number: 0, after_return: false, peeked: false }
    }

    pub fn peek(&mut self) -> Result<Option<&str>, ReadError> {
        self.peeked = self.peeked || self.advance().map_err(|fault| fault.at(self.place()))?;
        Ok(self.peeked.then_some(&self.line))
    }

    /// Hands each line to `take`, and adds the place to its fault.
    pub fn for_each(
        &mut self,
        mut take: impl FnMut(&str) -> Result<(), Fault>,
    ) -> Result<(), ReadError> {
        while let Some(line) = self.peek()? {
            take(line).map_err(|fault| fault.at(self.place()))?;
            self.peeked = false;
        }
        Ok(())
    }

    fn place(&self) -> Place {
        Place::Line(self.number)
    }

    fn advance(&mut self) -> Result<bool, Fault> {
        while self.next_bytes()? {
            if self.bytes.is_empty() {
                continue;
            }
            let line = String::from_utf8_lossy(&self.bytes);
            // Files that were joined have a byte order mark in the middle. DOS ends one with ^Z.
            let line = line.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').trim_end();
            let is_comment = line.strip_prefix('#').is_some_and(|rest| {
                rest.starts_with(' ') || !rest.ends_with(|c: char| c.is_ascii_digit())
            });
            if !line.is_empty() && !is_comment {
                line.clone_into(&mut self.line);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A line ends in LF, CRLF or CR.
    fn next_bytes(&mut self) -> Result<bool, Fault> {
        self.bytes.clear();
        self.number += 1;
        loop {
            let buffer = self.source.fill_buf()?;
            if buffer.is_empty() {
                return Ok(!self.bytes.is_empty());
            }
            if std::mem::take(&mut self.after_return) && buffer[0] == b'\n' {
                self.source.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let length = end.unwrap_or(buffer.len());
            limits::LINE_BYTES.check(self.bytes.len() + length)?;
            self.bytes.extend_from_slice(&buffer[..length]);
            self.after_return = buffer.get(length) == Some(&b'\r');
            self.source.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}

/// Turns UTF-16, which PowerShell's `>` writes, into UTF-8.
pub struct Utf16<R> {
    source: R,
    unit: fn([u8; 2]) -> u16,
    decoded: VecDeque<u8>,
}

impl<R: Read> Utf16<R> {
    pub fn new(source: R, unit: fn([u8; 2]) -> u16) -> Self {
        Self { source, unit, decoded: VecDeque::new() }
    }

    fn units(&mut self, most: u64) -> io::Result<Vec<u16>> {
        let mut bytes = Vec::new();
        self.source.by_ref().take(2 * most).read_to_end(&mut bytes)?;
        Ok(bytes.as_chunks().0.iter().copied().map(self.unit).collect())
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.is_empty() {
            let mut units = self.units(4096)?;
            let splits_a_pair = matches!(units.last(), Some(0xd800..0xdc00));
            units.extend(self.units(splits_a_pair.into())?);
            self.decoded = String::from_utf16_lossy(&units).into_bytes().into();
        }
        self.decoded.read(buffer)
    }
}

/// The start of a line, fit for a message.
pub fn quote(line: &str) -> String {
    let start: String = line.trim().chars().take(60).collect();
    let more = if start.len() < line.trim().len() { "…" } else { "" };
    format!("`{}{more}`", super::spelling::printable(&start))
}
