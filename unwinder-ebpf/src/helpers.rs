//! Safe forms of the BPF helpers.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as bpf;
use bytemuck::Pod;
use unwinder_common::{Fault, Memory, Repeat, opaque};

use crate::maps::{RECORDS, settings};

/// The memory of the task that is running.
pub struct UserMemory;

impl Repeat for UserMemory {
    #[inline(always)]
    fn repeat(limit: u32, turn: impl FnMut(u32) -> bool) {
        repeat(limit, turn);
    }
}

impl Memory for UserMemory {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        // SAFETY: the helper writes only `into`, and survives any address.
        let status = unsafe {
            bpf::bpf_probe_read_user(into.as_mut_ptr().cast(), into.len() as u32, address as _)
        };
        if status == 0 { Ok(()) } else { Err(Fault) }
    }

    #[inline(always)]
    fn address_bits(&self) -> u32 {
        settings().address_bits
    }
}

#[inline(always)]
pub fn repeat<F: FnMut(u32) -> bool>(limit: u32, mut turn: F) {
    extern "C" fn callback<F: FnMut(u32) -> bool>(index: u32, turn: *mut c_void) -> i64 {
        // SAFETY: `repeat` passes its own closure, which outlives the loop.
        let turn = unsafe { &mut *turn.cast::<F>() };
        // The verifier wants to see that the result is zero or one.
        (opaque(u64::from(!turn(index))) & 1) as i64
    }
    // SAFETY: the callback has the signature that the helper expects.
    unsafe { bpf::bpf_loop(limit, callback::<F> as *mut c_void, (&raw mut turn).cast(), 0) };
}

/// Fills `into` from kernel memory, or with zeros.
#[inline(always)]
pub fn read_kernel_into<T: Pod>(address: u64, into: &mut T) {
    // SAFETY: the helper writes only `into`, for which any bytes are valid, and survives any address.
    unsafe {
        bpf::bpf_probe_read_kernel((&raw mut *into).cast(), size_of::<T>() as u32, address as _)
    };
}

/// The field at `offset` in the kernel structure at `base`, or zero.
#[inline(always)]
pub fn read_kernel<T: Pod>(base: u64, offset: u32) -> T {
    let mut value = T::zeroed();
    read_kernel_into(base.wrapping_add(offset.into()), &mut value);
    value
}

pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf::bpf_ktime_get_ns() }
}

pub fn cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf::bpf_get_smp_processor_id() }
}

/// The bytes that the agent has yet to read.
pub fn backlog() -> u64 {
    RECORDS.query(BPF_RB_AVAIL_DATA.into())
}

/// Writes a record, and says whether there was room. Waking the agent costs more than a sample,
/// so it sleeps on unless the record is `urgent` or the buffer is filling.
#[inline(always)]
pub fn send(record: &[u8], urgent: bool) -> bool {
    let wake = urgent || backlog() >= settings().wake_at;
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    RECORDS.output::<[u8]>(record, flags.into()).is_ok()
}
