//! perf's records of forks, execs and executable mappings on one CPU.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{self as perf, perf_event_mmap_page};
use rustix::mm::{MapFlags, ProtFlags};

use super::cpus::{open_event, software_event};
use crate::process::{MappedFile, Pid, Region};
use crate::profile::Text;

#[derive(Debug)]
pub struct Event {
    pub time: u64,
    pub pid: Pid,
    pub change: Change,
}

#[derive(Debug)]
pub enum Change {
    Forked {
        parent: Pid,
    },
    /// The old program's mappings are gone, and the new one's follow.
    Executed {
        name: Text,
    },
    Renamed {
        name: Text,
    },
    Mapped(Region),
    /// Events of any process are missing.
    Lost,
}

pub(super) struct SideBand {
    event: OwnedFd,
    /// A control page, and then the data.
    mapping: *mut perf_event_mmap_page,
    data_size: usize,
}

impl SideBand {
    pub fn open(cpu: usize, cpu_count: usize) -> io::Result<Self> {
        let mut attributes = software_event(perf::PERF_COUNT_SW_DUMMY);
        attributes.sample_type = perf::PERF_SAMPLE_TIME.into();
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.__bindgen_anon_2.wakeup_watermark = 1;
        attributes.set_watermark(1);
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        let event = open_event(&mut attributes, cpu)?;
        let data_size = if cpu_count <= 16 { 256 << 10 } else { 64 << 10 };
        let (length, access) =
            (rustix::param::page_size() + data_size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let mapping = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, &event, 0)
        }?;
        Ok(Self { event, mapping: mapping.cast(), data_size })
    }

    pub fn read(&mut self, events: &mut impl Extend<Event>) {
        // SAFETY: the control page is mapped, and the kernel reads and writes these two atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*self.mapping).data_head),
                AtomicU64::from_ptr(&raw mut (*self.mapping).data_tail),
            )
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (offset, length) = (start as usize % self.data_size, (end - start) as usize);
        let before_wrap = length.min(self.data_size - offset);
        // SAFETY: both pieces lie in the data, where the kernel writes nothing until the tail moves.
        let bytes = unsafe {
            let data = self.mapping.cast::<u8>().add(rustix::param::page_size());
            [
                std::slice::from_raw_parts(data.add(offset), before_wrap),
                std::slice::from_raw_parts(data, length - before_wrap),
            ]
            .concat()
        };
        tail.store(end, Ordering::Release);
        let mut rest = &bytes[..];
        while let Some(&[.., low, high]) = rest.first_chunk::<8>()
            && let size @ 8.. = usize::from(u16::from_ne_bytes([low, high]))
            && let Some(record) = rest.split_off(..size)
        {
            events.extend(parse(record));
        }
    }
}

fn parse(record: &[u8]) -> Option<Event> {
    let (record, time) = record.split_last_chunk()?;
    let u32_at = |offset: usize| Some(u32::from_ne_bytes(*record.get(offset..)?.first_chunk()?));
    let u64_at = |offset: usize| Some(u64::from_ne_bytes(*record.get(offset..)?.first_chunk()?));
    let text_at = |offset: usize| record.get(offset..)?.split(|byte| *byte == 0).next();
    let (pid, second) = (u32_at(8)?, u32_at(12)?);
    let change = match u32_at(0)? {
        perf::PERF_RECORD_FORK if pid != second => Change::Forked { parent: second },
        perf::PERF_RECORD_COMM if pid == second => {
            let name = String::from_utf8_lossy(text_at(16)?).into();
            match u32_at(4)? & perf::PERF_RECORD_MISC_COMM_EXEC {
                0 => Change::Renamed { name },
                _ => Change::Executed { name },
            }
        }
        perf::PERF_RECORD_MMAP2 => Change::Mapped(Region {
            range: u64_at(16)?..u64_at(16)?.checked_add(u64_at(24)?)?,
            offset: u64_at(32)?,
            file: MappedFile::new((u32_at(40)?, u32_at(44)?), u64_at(48)?, text_at(72)?),
        }),
        perf::PERF_RECORD_LOST => Change::Lost,
        _ => return None,
    };
    Some(Event { time: u64::from_ne_bytes(*time), pid, change })
}

impl AsFd for SideBand {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for SideBand {
    fn drop(&mut self) {
        // SAFETY: `open` made this mapping, and nothing borrows from it.
        let _ = unsafe {
            rustix::mm::munmap(self.mapping.cast(), rustix::param::page_size() + self.data_size)
        };
    }
}
