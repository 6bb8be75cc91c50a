//! The sample being written, with what the walks' hosts need to write it.

use unwinder_common::Stop;
use unwinder_common::native::Registers;
use unwinder_common::record::{
    Code, LONGEST_LINE_TABLE, LONGEST_NAME, MOST_FRAMES, MOST_KERNEL_FRAMES, Sample,
};
use unwinder_common::rule::Rule;
use unwinder_common::tables::{Image, Mapping};

pub const CODE_BYTES: u32 = 2 * LONGEST_NAME + LONGEST_LINE_TABLE;
pub const CACHED_RULES: usize = 2048;
pub const CACHED_MAPPINGS: usize = 32;
pub const CACHED_CODES: usize = 4096;

#[repr(C)]
pub struct Draft {
    pub image: Image,
    /// Python entries and native frames so far.
    pub frame_count: u32,
    /// The first Python entry that may still be a marker above the native walk.
    pub marker_cursor: u32,
    /// A hash of the image and its generation of code objects; zero if that is not known.
    pub code_stamp: u64,
    /// The files' mappings that this CPU used last, each with its space. The trie is slow when cold.
    pub mappings: [(u32, Mapping); CACHED_MAPPINGS],
    pub code: CodeRecord,
    pub record: SampleRecord,
    /// The rules that this CPU used last, by a hash of their address.
    pub rules: [CachedRule; CACHED_RULES],
    /// The fingerprints of the objects that this CPU met last, each with a hash of its stamp and address.
    pub codes: [(u64, u32); CACHED_CODES],
}

#[repr(C)]
pub struct SampleRecord {
    pub header: Sample,
    pub frames: [[u64; 2]; MOST_FRAMES as usize],
    /// Room for what follows the frames when there are as many as can be.
    tail: [u8; MOST_KERNEL_FRAMES as usize * 8 + size_of::<Registers>()],
}

#[repr(C)]
pub struct CodeRecord {
    pub header: Code,
    pub bytes: [u8; CODE_BYTES as usize],
}

#[repr(C)]
pub struct CachedRule {
    pub address: u64,
    pub space: u64,
    pub rule: Rule,
}

impl Draft {
    #[inline(always)]
    pub fn push(&mut self, frame: [u64; 2]) -> Result<(), Stop> {
        if self.frame_count >= MOST_FRAMES {
            return Err(Stop::TooDeep);
        }
        let index = unwinder_common::opaque(self.frame_count.into()) % u64::from(MOST_FRAMES);
        self.record.frames[index as usize] = frame;
        self.frame_count += 1;
        Ok(())
    }
}
