//! Decodes a code object, from the kernel's copy of it or from its process.

use bytemuck::Zeroable;
use unwinder_common::python::code::{CodeReader, Part, Span, UNREADABLE};
use unwinder_common::python::{Layout, Runtime};
use unwinder_common::{Memory, record};

use super::lines::Lines;
use crate::profile::{Frame, FrameKind, Text};

/// The most bytes of a name, a file name and a line table that are read.
const LIMITS: [u32; 3] = [4096, 16_384, 4 << 20];
const UNKNOWN: &str = "[unknown]";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Code {
    name: Text,
    pub file: Option<Text>,
    first_line: u32,
    lines: Lines,
}

/// The contents of one of a code object's parts, as far as they could be read.
#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    width: u32,
}

impl Piece {
    fn read(memory: &impl Memory, span: &Span, part: Part) -> Option<Self> {
        let mut bytes = vec![0; span.length.min(LIMITS[part as usize]) as usize];
        (span.width != 0 && memory.read(span.address, &mut bytes).is_ok())
            .then_some(Self { bytes, width: span.width })
    }

    fn text(&self) -> Option<Text> {
        text(&self.bytes, self.width).map(Text::from)
    }
}

/// The contents of a `str` whose characters have `width` bytes each.
pub fn text(bytes: &[u8], width: u32) -> Option<String> {
    let character = |unit: &[u8]| {
        let point = unit.iter().rev().fold(0, |point, byte| point << 8 | u32::from(*byte));
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    (width != 0).then(|| bytes.chunks_exact(width as usize).map(character).collect())
}

impl Code {
    /// From the kernel's record. What that lacks is read from the process, if the object is
    /// still there.
    pub fn from_record(
        record: &record::Code,
        mut copied: &[u8],
        memory: &impl Memory,
        layout: &Layout,
        minor: u8,
    ) -> Self {
        let pieces = Part::ALL.map(|part| {
            let span = record.parts[part as usize];
            let bytes =
                copied.split_off(..record.copied[part as usize] as usize).unwrap_or_default();
            let is_unread = bytes.is_empty() && span.length != 0;
            let piece =
                Piece { bytes: bytes.to_vec(), width: if is_unread { 0 } else { span.width } };
            if span.width != 0 && bytes.len() == span.length as usize {
                return piece;
            }
            let mut reader = CodeReader::zeroed();
            let is_same = |reader: &mut CodeReader| {
                reader
                    .load(memory, layout, &Runtime::default(), record.address)
                    .is_ok_and(|print| print != UNREADABLE)
                    && reader.identity(layout) == record.identity
            };
            let whole = is_same(&mut reader)
                .then(|| Piece::read(memory, reader.locate(memory, layout, part), part));
            let extends_copy =
                |whole: &Piece| whole.bytes.starts_with(bytes) && is_same(&mut reader);
            whole.flatten().into_iter().find(extends_copy).unwrap_or(piece)
        });
        Self::decode(pieces, record.first_line, minor)
    }

    /// From the process, unless another object has taken the address since the sample.
    pub fn from_process(
        memory: &impl Memory,
        (layout, runtime, minor): (&Layout, &Runtime, u8),
        address: u64,
        fingerprint: u32,
    ) -> Option<Self> {
        let mut reader = CodeReader::zeroed();
        let found = reader.load(memory, layout, runtime, address).ok()?;
        // An object that was paged out at the time of the sample is old, and is taken to be the same.
        if found == UNREADABLE || (fingerprint != UNREADABLE && found != fingerprint) {
            return None;
        }
        let pieces = Part::ALL.map(|part| {
            Piece::read(memory, reader.locate(memory, layout, part), part).unwrap_or_default()
        });
        let code = Self::decode(pieces, reader.first_line(layout), minor);
        (CodeReader::zeroed().load(memory, layout, runtime, address) == Ok(found)).then_some(code)
    }

    fn decode([name, file, table]: [Piece; 3], first_line: u32, minor: u8) -> Self {
        Self {
            name: name.text().unwrap_or_else(|| UNKNOWN.into()),
            file: file.text(),
            first_line,
            lines: if table.width == 0 {
                Lines::default()
            } else {
                Lines::decode(&table.bytes, first_line, minor)
            },
        }
    }

    /// The memory that its parts take.
    pub fn bytes(&self) -> usize {
        self.name.len() + self.file.as_deref().map_or(0, str::len) + self.lines.bytes()
    }

    /// The frame that the interpreter puts under a specialised call of a constructor.
    pub fn is_constructor_shim(&self) -> bool {
        &*self.name == "__init__" && self.file.as_deref() == Some("__init__")
    }

    pub fn frame(&self, instruction: i32) -> Frame {
        let line = match u32::try_from(instruction).map(|at| self.lines.at(at)) {
            Ok(None) => 0,
            // A module's first instruction is on line zero.
            Err(_) | Ok(Some(0)) => self.first_line,
            Ok(Some(line)) => line,
        };
        let frame = Frame::new(FrameKind::Python, self.name.clone());
        Frame { file: self.file.clone(), line, first_line: self.first_line, ..frame }
    }

    /// Stands for a code object that could not be read.
    pub fn unknown_frame() -> Frame {
        Frame::new(FrameKind::Python, UNKNOWN)
    }
}
