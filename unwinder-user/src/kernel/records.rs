//! Reads the kernel program's ring buffer.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};

use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use unwinder_common::Stop;
use unwinder_common::asyncio::ChainHeader;
use unwinder_common::native::{NativeFrame, Registers};
use unwinder_common::python::Entry;
use unwinder_common::record::{self, Lifecycle, Skipping, Sleeper, StackPage, WaitEnd, kind};

use super::Error;

pub struct Records {
    ring: RingBuf<MapData>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

impl Records {
    pub(super) fn new(
        bpf: &mut Ebpf,
        logger: Option<EbpfLogger<&'static dyn log::Log>>,
    ) -> Result<Self, Error> {
        Ok(Self { ring: super::tables::take(bpf, "RECORDS")?, logger })
    }

    /// The bytes of the next record, for [`Record::parse`].
    pub fn next(&mut self) -> Option<impl Deref<Target = [u8]>> {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        self.ring.next()
    }
}

impl AsFd for Records {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

pub enum Record<'a> {
    Sample(Sample<'a>),
    StackPage(&'a StackPage),
    Code(&'a record::Code, &'a [u8]),
    /// With the whole record.
    Tasks(&'a ChainHeader, &'a [u8]),
    WaitEnd(&'a WaitEnd),
    Sleeper(&'a Sleeper),
    Skipping(&'a Skipping),
    Fork(&'a Lifecycle),
    Exec(&'a Lifecycle),
    Exit(&'a Lifecycle),
}

/// The frames are leaf first.
pub struct Sample<'a> {
    pub header: &'a record::Sample,
    pub python: &'a [Entry],
    pub python_stop: Stop,
    pub native: &'a [NativeFrame],
    pub native_stop: Stop,
    pub kernel: &'a [u64],
    /// Where the native walk goes on, if it ended cold.
    pub registers: Option<&'a Registers>,
}

impl<'a> Record<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let bytes = &mut bytes;
        Some(match u32::from_ne_bytes(*bytes.first_chunk()?) {
            kind::SAMPLE => {
                let header: &record::Sample = one(bytes)?;
                Self::Sample(Sample {
                    header,
                    python: many(bytes, header.python_entries)?,
                    python_stop: Stop::from_code(header.python_stop)?,
                    native: many(bytes, header.native_frames)?,
                    native_stop: Stop::from_code(header.native_stop)?,
                    kernel: many(bytes, header.kernel_frames)?,
                    registers: one(bytes),
                })
            }
            kind::STACK_PAGE => Self::StackPage(one(bytes)?),
            kind::CODE => Self::Code(one(bytes)?, bytes),
            kind::TASKS => Self::Tasks(one(&mut &**bytes)?, bytes),
            kind::WAIT_END => Self::WaitEnd(one(bytes)?),
            kind::SLEEPER => Self::Sleeper(one(bytes)?),
            kind::SKIPPING => Self::Skipping(one(bytes)?),
            kind::FORK => Self::Fork(one(bytes)?),
            kind::EXEC => Self::Exec(one(bytes)?),
            kind::EXIT => Self::Exit(one(bytes)?),
            _ => return None,
        })
    }

    pub fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.header.time,
            Self::StackPage(page) => page.time,
            Self::Code(code, _) => code.time,
            Self::Tasks(header, _) => header.time,
            Self::WaitEnd(end) => end.time,
            Self::Sleeper(sleeper) => sleeper.header.time,
            Self::Skipping(skipping) => skipping.time,
            Self::Fork(event) | Self::Exec(event) | Self::Exit(event) => event.time,
        }
    }
}

fn many<'a, T: Pod>(bytes: &mut &'a [u8], count: u16) -> Option<&'a [T]> {
    bytemuck::try_cast_slice(bytes.split_off(..usize::from(count) * size_of::<T>())?).ok()
}

fn one<'a, T: Pod>(bytes: &mut &'a [u8]) -> Option<&'a T> {
    many(bytes, 1)?.first()
}
