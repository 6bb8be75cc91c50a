//! The kernel's side of the Python walk.

use unwinder_common::python::code::CodeReader;
use unwinder_common::python::{Entry, Host, Layout, MOST_ENTRIES};
use unwinder_common::{Stop, mix, opaque};

use crate::code_copy;
use crate::draft::{CACHED_CODES, Draft};
use crate::maps::{SENT_CODE, SENT_CODE_SETS};

pub struct PythonHost<'a> {
    pub draft: &'a mut Draft,
    pub layout: &'a Layout,
}

impl Host for PythonHost<'_> {
    #[inline(always)]
    fn push(&mut self, entry: Entry) -> Result<(), Stop> {
        if self.draft.frame_count >= MOST_ENTRIES {
            return Err(Stop::TooDeep);
        }
        self.draft.push(bytemuck::must_cast(entry))
    }

    #[inline(always)]
    fn meet_code(&mut self, code: &mut CodeReader, address: u64, fingerprint: u32) {
        let version = u64::from(self.draft.image.code_epoch) << 32 | u64::from(fingerprint);
        let hash = mix(mix(self.draft.record.header.image.0, address), version);
        let Some(set) = SENT_CODE.get_ptr_mut((hash >> 32) as u32 % SENT_CODE_SETS) else { return };
        // SAFETY: a race with another CPU can only drop a hash, and so send an object twice.
        let set = unsafe { &mut *set };
        if set[0] != hash && set[1] != hash && set[2] != hash && set[3] != hash {
            let header = &mut self.draft.code.header;
            (header.address, header.fingerprint) = (address, fingerprint);
            if !code_copy::send(self.draft, code, self.layout) {
                return;
            }
            *set = [hash, set[0], set[1], set[2]];
        }
        let (tag, slot) = self.cache_place(address);
        self.draft.codes[slot] = (tag, fingerprint);
    }

    #[inline(always)]
    fn recall_code(&self, address: u64) -> Option<u32> {
        if self.draft.code_stamp == 0 {
            return None;
        }
        let (tag, slot) = self.cache_place(address);
        let (cached, fingerprint) = &self.draft.codes[slot];
        (*cached == tag).then_some(*fingerprint)
    }
}

impl PythonHost<'_> {
    #[inline(always)]
    fn cache_place(&self, address: u64) -> (u64, usize) {
        let tag = mix(self.draft.code_stamp, address);
        (tag, opaque(tag >> 32) as usize % CACHED_CODES)
    }
}
