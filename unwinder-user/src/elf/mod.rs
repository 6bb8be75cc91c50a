//! A mapped file: its identity, segments and sections.
//!
//! Everything is read with `pread`, as a mapped file that shrinks would raise SIGBUS.

mod blocks;
mod rationed;
mod symbols;

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

use self::blocks::Blocks;
use self::rationed::Rationed;
pub use self::symbols::Function;

type Header = elf::FileHeader64<LE>;

/// No section or table that is larger is read into memory.
const LARGEST_READ: u64 = 256 << 20;
/// For the tables of segments and sections, with their names and notes.
const HEADER_BYTES: u64 = 8 << 20;
const MOST_SEGMENTS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a 64-bit ELF file")]
    NotElf,
    #[error("damaged ELF file: {0}")]
    Damaged(#[from] object::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug)]
struct Segment {
    offset: u64,
    address: u64,
    size: u64,
    executable: bool,
}

#[derive(Debug)]
pub struct Section {
    pub name: String,
    pub address: u64,
    pub offset: u64,
    /// In the file.
    pub size: u64,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    pub entry_size: u64,
    kind: u32,
    link: u32,
    pub compressed: bool,
}

#[derive(Debug)]
pub struct ElfFile {
    file: File,
    blocks: Blocks,
    pub size: u64,
    pub entry: u64,
    pub build_id: Option<Vec<u8>>,
    /// Where the program headers put `.eh_frame_hdr`, which BOLT moves.
    pub eh_frame_header: Option<u64>,
    /// The file's header and its tables of segments and sections.
    pub header_ranges: [Range<u64>; 3],
    pub sections: Vec<Section>,
    segments: Vec<Segment>,
}

impl ElfFile {
    pub fn new(file: File) -> Result<Self, Error> {
        let size = file.metadata()?.len();
        let cache = Rationed::new(&file, HEADER_BYTES);
        let header = Header::parse(&cache).map_err(|_| Error::NotElf)?;
        header.endian().map_err(|_| Error::NotElf)?;
        let (mut segments, mut eh_frame_header, mut build_id) = (Vec::new(), None, None);
        for segment in header.program_headers(LE, &cache)?.iter().take(MOST_SEGMENTS) {
            match segment.p_type(LE) {
                elf::PT_LOAD => segments.push(Segment {
                    offset: segment.p_offset(LE),
                    address: segment.p_vaddr(LE),
                    size: segment.p_filesz(LE),
                    executable: segment.p_flags(LE) & elf::PF_X != 0,
                }),
                elf::PT_GNU_EH_FRAME => eh_frame_header = Some(segment.p_vaddr(LE)),
                elf::PT_NOTE if segment.p_filesz(LE) < 1 << 16 => {
                    let notes = segment.notes(LE, &cache).ok().flatten();
                    build_id = build_id.or_else(|| find_build_id(notes?));
                }
                _ => {}
            }
        }
        // A file runs without its section headers, so damaged ones only cost names.
        let mut sections = Vec::new();
        if let Ok(table) = header.sections(LE, &cache) {
            for section in table.iter() {
                let name = table.section_name(LE, section).unwrap_or_default();
                if name == b".note.gnu.build-id" && section.sh_size(LE) < 1 << 16 {
                    let notes = section.notes(LE, &cache).ok().flatten();
                    build_id = notes.and_then(find_build_id).or(build_id);
                }
                sections.push(Section {
                    name: String::from_utf8_lossy(name).into_owned(),
                    address: section.sh_addr(LE),
                    offset: section.sh_offset(LE),
                    size: section.file_range(LE).map_or(0, |(_, size)| size),
                    entry_size: section.sh_entsize(LE),
                    kind: section.sh_type(LE),
                    link: section.sh_link(LE),
                    compressed: section.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) != 0,
                });
            }
        }
        let table = |offset: u64, length: usize| offset..offset.saturating_add(length as u64);
        let header_ranges = [
            table(0, size_of::<Header>()),
            table(
                header.e_phoff(LE),
                usize::from(header.e_phnum(LE)) * size_of::<elf::ProgramHeader64<LE>>(),
            ),
            table(header.e_shoff(LE), sections.len() * size_of::<elf::SectionHeader64<LE>>()),
        ];
        let entry = header.e_entry(LE);
        drop(cache);
        Ok(Self {
            file,
            blocks: Blocks::new(),
            size,
            entry,
            build_id,
            eh_frame_header,
            header_ranges,
            sections,
            segments,
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.size > 0)
    }

    /// What the loader added to the file's addresses, given that it mapped code from `offset` at
    /// `start`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let page_size = rustix::param::page_size() as u64;
        let holds = |segment: &&Segment| {
            (segment.offset & !(page_size - 1)..segment.offset.saturating_add(segment.size))
                .contains(&offset)
        };
        // Segments can share a page of the file.
        let segment =
            self.segments.iter().filter(holds).max_by_key(|segment| segment.executable)?;
        Some(start.wrapping_sub(offset).wrapping_add(segment.offset).wrapping_sub(segment.address))
    }

    /// The addresses of the segment that holds `address`.
    pub fn segment_around(&self, address: u64) -> Option<Range<u64>> {
        self.segment(address)
            .map(|segment| segment.address..segment.address.saturating_add(segment.size))
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    /// The file's bytes for `length` addresses from `address` on.
    pub fn read(&self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        let segment = self.segment(address).ok_or(io::ErrorKind::NotFound)?;
        self.read_at_offset((address - segment.address).wrapping_add(segment.offset), length)
    }

    pub fn read_at_offset(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        if length > LARGEST_READ || offset.saturating_add(length) > self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length as usize];
        self.blocks.read(&self.file, offset, &mut bytes)?;
        Ok(bytes)
    }

    pub fn section_data(&self, section: &Section) -> io::Result<Vec<u8>> {
        if !section.compressed {
            return self.read_at_offset(section.offset, section.size);
        }
        let mut data = Vec::new();
        self.unpack(section, LARGEST_READ, &mut data)?;
        Ok(data)
    }

    /// Unpacks a compressed section that says truly that it holds at most `most` bytes.
    pub fn unpack(&self, section: &Section, most: u64, out: &mut impl Write) -> io::Result<u64> {
        let bytes = self.read_at_offset(section.offset, section.size)?;
        let (header, stream) = object::from_bytes::<elf::CompressionHeader64<LE>>(&bytes)
            .map_err(|()| io::ErrorKind::UnexpectedEof)?;
        let size = header.ch_size.get(LE);
        if size > most {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if header.ch_type.get(LE) != elf::ELFCOMPRESS_ZLIB {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let unpacked = io::copy(&mut flate2::read::ZlibDecoder::new(stream).take(size + 1), out)?;
        if unpacked > size { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(unpacked) }
    }

    /// The name of the separate debug file, and its CRC-32.
    pub fn debug_link(&self) -> Option<(String, u32)> {
        let section = self.section(".gnu_debuglink")?;
        let data = self.read_at_offset(section.offset, section.size.min(4096)).ok()?;
        let name = std::ffi::CStr::from_bytes_until_nul(&data).ok()?.to_str().ok()?;
        Some((name.to_owned(), u32::from_le_bytes(*data.last_chunk()?)))
    }

    /// BOLT moves code, and may leave the original's debug link behind.
    pub fn is_bolted(&self) -> bool {
        self.sections
            .iter()
            .any(|section| section.name.starts_with(".bolt.") || section.name == ".note.bolt_info")
    }
}

fn find_build_id(notes: object::read::elf::NoteIterator<'_, Header>) -> Option<Vec<u8>> {
    let mut notes = notes.map_while(Result::ok);
    let note =
        notes.find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
    Some(note.desc().to_vec()).filter(|id| (1..=256).contains(&id.len()))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
