//! Asks the kernel for the name of one of its addresses.

use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use unwinder_common::tables::KERNEL_NAME_SIZE;

#[map]
static KERNEL_NAME: Array<[u8; KERNEL_NAME_SIZE]> = Array::with_max_entries(1, 0);

pub fn write(mut address: u64) {
    static FORMAT: [u8; 4] = *b"%ps\0";
    let Some(name) = KERNEL_NAME.get_ptr_mut(0) else { return };
    // SAFETY: the helper writes only `name`, and reads the format and its one argument.
    unsafe {
        bpf::bpf_snprintf(
            name.cast(),
            KERNEL_NAME_SIZE as u32,
            FORMAT.as_ptr().cast(),
            &raw mut address,
            8,
        )
    };
}
