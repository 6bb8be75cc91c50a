//! Tells a code object from an earlier one at its address, and finds its names and line table.

use bytemuck::{Pod, Zeroable};

use super::{Layout, Runtime};
use crate::memory::Window;
use crate::{Fault, Memory, mix, opaque};

/// The fingerprint of a code object that could not be read.
pub const UNREADABLE: u32 = 0;
const OBJECT_WORDS: usize = 16;

/// The contents of a `str` or `bytes` object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub address: u64,
    /// In bytes.
    pub length: u32,
    /// The bytes in a character; zero if the object could not be read.
    pub width: u32,
}

impl Span {
    /// Of the `str` at `object`, which has these two fields.
    #[inline(always)]
    pub fn of_string(
        memory: &impl Memory,
        layout: &Layout,
        object: u64,
        state: u32,
        characters: u64,
    ) -> Result<Self, Fault> {
        let state = state >> (layout.string_kind_bit % 32);
        let (width, compact, ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        if !width.is_power_of_two() || characters >= 1 << 28 {
            return Err(Fault);
        }
        let address = match (compact, ascii) {
            (true, true) => object.wrapping_add(layout.string_ascii_data.into()),
            (true, false) => object.wrapping_add(layout.string_compact_data.into()),
            (false, _) => memory.field(object, layout.string_compact_data)?,
        };
        Ok(Self { address, length: characters as u32 * width, width })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Part {
    Name,
    File,
    LineTable,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Name, Self::File, Self::LineTable];

    #[inline(always)]
    pub fn at(index: u32) -> Self {
        match opaque(index.into()) {
            0 => Self::Name,
            1 => Self::File,
            _ => Self::LineTable,
        }
    }
}

/// The address is in use by something other than a code object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotCode;

/// Reads one code object at a time.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct CodeReader {
    pub(super) fields: Window<32>,
    object: Window<OBJECT_WORDS>,
    span: Span,
    hash: u64,
    /// Neighbouring frames often share a file name, which cannot change during one walk.
    file: u64,
    file_digest: u64,
}

impl CodeReader {
    pub(super) fn forget(&mut self) {
        self.file = 0;
    }

    /// Loads the code object at `address` and returns its fingerprint.
    #[inline(always)]
    pub fn load<M: Memory>(
        &mut self,
        memory: &M,
        layout: &Layout,
        runtime: &Runtime,
        address: u64,
    ) -> Result<u32, NotCode> {
        if self.fields.load(memory, address, layout.code_size.into()).is_err() {
            return Ok(UNREADABLE);
        }
        if runtime.code_type != 0 && self.fields.word(layout.object_type) != runtime.code_type {
            return Err(NotCode);
        }
        self.hash = self.identity(layout);
        // Without `co_version`, a new object and its strings all reuse the old ones' addresses.
        if layout.code_version == 0 {
            M::repeat(Part::ALL.len() as u32, |index| {
                let (part, file) = (Part::at(index), self.fields.word(layout.code_file));
                let is_known = part == Part::File && file == self.file;
                let digest =
                    if is_known { self.file_digest } else { self.digest(memory, layout, part) };
                if part == Part::File {
                    (self.file, self.file_digest) = (file, digest);
                }
                self.hash = mix(self.hash, digest);
                true
            });
        }
        Ok((self.hash >> 32) as u32 | 1)
    }

    /// A hash of the loaded object's own fields, which does not depend on what else is paged in.
    pub fn identity(&self, layout: &Layout) -> u64 {
        let version =
            if layout.code_version == 0 { 0 } else { self.fields.u32(layout.code_version) };
        let hash = mix(0, u64::from(version) << 32 | u64::from(self.first_line(layout)));
        let hash = mix(hash, self.fields.word(layout.code_name));
        let hash = mix(hash, self.fields.word(layout.code_file));
        mix(hash, self.fields.word(layout.code_line_table))
    }

    pub fn first_line(&self, layout: &Layout) -> u32 {
        self.fields.u32(layout.code_first_line)
    }

    /// Where a part of the loaded object is.
    #[inline(never)]
    pub fn locate(&mut self, memory: &impl Memory, layout: &Layout, part: Part) -> &Span {
        self.span = self.read_span(memory, layout, part).unwrap_or_default();
        &self.span
    }

    #[inline(always)]
    fn read_span(
        &mut self,
        memory: &impl Memory,
        layout: &Layout,
        part: Part,
    ) -> Result<Span, Fault> {
        let object = self.fields.word(match part {
            Part::Name => layout.code_name,
            Part::File => layout.code_file,
            Part::LineTable => layout.code_line_table,
        });
        // A short object's contents come with the same read, unless its page ends first.
        if self.object.load(memory, object, Window::<OBJECT_WORDS>::BYTES).is_err() {
            let is_bytes = part == Part::LineTable;
            let header = if is_bytes { layout.bytes_data } else { layout.string_ascii_data };
            self.object.load(memory, object, header.into())?;
        }
        if part == Part::LineTable {
            let length = self.object.word(layout.bytes_length).try_into().map_err(|_| Fault)?;
            let address = object.wrapping_add(layout.bytes_data.into());
            return Ok(Span { address, length, width: 1 });
        }
        let (state, characters) =
            (self.object.u32(layout.string_state), self.object.word(layout.string_length));
        Span::of_string(memory, layout, object, state, characters)
    }

    /// A hash of a part's length and its last 128 bytes.
    #[inline(always)]
    fn digest(&mut self, memory: &impl Memory, layout: &Layout, part: Part) -> u64 {
        let span = *self.locate(memory, layout, part);
        // Linux 6.1 does not carry a bound from a 32-bit register to its copy.
        let length = opaque(span.length.into()).min(Window::<OBJECT_WORDS>::BYTES);
        let tail = span.address.wrapping_add(u64::from(span.length) - length);
        let start = match self.object.find(tail, length) {
            Some(start) => start,
            None if self.object.load(memory, tail, length).is_ok() => 0,
            None => return 0,
        };
        // The verifier checks each turn, so a turn is short, and the odd bytes come first.
        let (words, odd_bits) = (opaque(length / 8) as u32, length % 8 * 8);
        let odd = self.object.word(start.wrapping_add(words * 8)) & !(u64::MAX << odd_bits);
        let mut hash = mix(span.length.into(), odd);
        for index in 0..opaque(OBJECT_WORDS as u64) as u32 {
            if index >= words {
                break;
            }
            hash = mix(hash, self.object.word(start.wrapping_add(index * 8)));
        }
        hash
    }
}
