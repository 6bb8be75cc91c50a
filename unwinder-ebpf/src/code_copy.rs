//! Copies a code object's names and line table, so that they outlive the process.

use unwinder_common::python::Layout;
use unwinder_common::python::code::{CodeReader, Part};
use unwinder_common::record::{Code, LONGEST_LINE_TABLE, LONGEST_NAME, kind};
use unwinder_common::{Memory, opaque};

use crate::draft::{CODE_BYTES, CodeRecord, Draft};
use crate::helpers::{self, UserMemory};

/// Sends the object that `code` has loaded, and says whether the ring buffer had room.
#[inline(never)]
pub fn send(draft: &mut Draft, code: &mut CodeReader, layout: &Layout) -> bool {
    let (sample, record) = (&draft.record.header, &mut draft.code);
    let header = &mut record.header;
    (header.kind, header.pid, header.time) = (kind::CODE, sample.pid, sample.time);
    (header.image, header.identity) = (sample.image, code.identity(layout));
    (header.first_line, header.copied) = (code.first_line(layout), [0; 3]);
    header.user = aya_ebpf::helpers::bpf_get_current_uid_gid() as u32;
    helpers::repeat(Part::ALL.len() as u32, |index| {
        copy(record, code, layout, Part::at(index));
        true
    });
    let length = size_of::<Code>() + used(&record.header, CODE_BYTES);
    // SAFETY: `length` is at most the record's size, and the record has no padding.
    helpers::send(
        unsafe { core::slice::from_raw_parts((&raw const *record).cast(), length) },
        false,
    )
}

#[inline(always)]
fn copy(record: &mut CodeRecord, code: &mut CodeReader, layout: &Layout, part: Part) {
    let span = code.locate(&UserMemory, layout, part);
    let start = used(&record.header, CODE_BYTES - LONGEST_LINE_TABLE);
    let limit = if part == Part::LineTable { LONGEST_LINE_TABLE } else { LONGEST_NAME };
    let length = opaque(span.length.min(limit).into()).min(LONGEST_LINE_TABLE.into()) as usize;
    let is_copied = UserMemory.read(span.address, &mut record.bytes[start..][..length]).is_ok();
    let index = opaque(part as u64).min(2) as usize;
    record.header.parts[index] = *span;
    record.header.copied[index] = if is_copied { length as u32 } else { 0 };
}

#[inline(always)]
fn used(header: &Code, at_most: u32) -> usize {
    opaque(header.copied.iter().copied().map(u64::from).sum()).min(at_most.into()) as usize
}
