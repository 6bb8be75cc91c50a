//! The maps. The agent sets the size of those that are declared with one entry.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, RingBuf};
use unwinder_common::python::{Layout, ThreadMemo};
use unwinder_common::rule::RulePart;
use unwinder_common::tables::{
    Counters, Image, ImageId, MOST_LAYOUTS, MOST_TEMPLATES, Mapping, MappingKey, RulePartKey,
    Settings,
};
use unwinder_common::trampoline::Template;

#[unsafe(no_mangle)]
static SETTINGS: Settings = {
    // SAFETY: `Settings` is `Pod`.
    unsafe { core::mem::zeroed() }
};

/// The loader writes the settings, which the optimiser must not take for zeros.
#[inline(always)]
pub fn settings() -> &'static Settings {
    let address = &raw const SETTINGS;
    // SAFETY: this reads back the address of a static.
    unsafe { &*core::ptr::read_volatile(&address) }
}

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
pub static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(1, 0);
/// By pid in the agent's namespace.
#[map]
pub static TARGETS: HashMap<u32, ImageId> = HashMap::with_max_entries(1, 0);
#[map]
pub static IMAGES: LruHashMap<ImageId, Image> = LruHashMap::with_max_entries(1, 0);
#[map]
pub static MAPPINGS: LpmTrie<MappingKey, Mapping> = LpmTrie::with_max_entries(1, 0);
#[map]
pub static RULES: LruHashMap<RulePartKey, RulePart> = LruHashMap::with_max_entries(1, 0);
#[map]
pub static LAYOUTS: Array<Layout> = Array::with_max_entries(MOST_LAYOUTS, 0);
#[map]
pub static TEMPLATES: Array<Template> = Array::with_max_entries(MOST_TEMPLATES, 0);
/// By a hash of the image and the thread pointer. A collision costs a search.
#[map]
pub static THREADS: Array<ThreadMemo> = Array::with_max_entries(THREAD_SLOTS, 0);
pub const THREAD_SLOTS: u32 = 16_384;
/// Hashes of the code objects that were sent, newest first in each set.
#[map]
pub static SENT_CODE: Array<[u64; 4]> = Array::with_max_entries(SENT_CODE_SETS, 0);
pub const SENT_CODE_SETS: u32 = 16_384;

#[inline(always)]
pub fn counters() -> Option<&'static mut Counters> {
    // SAFETY: the value is this CPU's own, and a lost increment harms nothing else.
    COUNTERS.get_ptr_mut(0).map(|counters| unsafe { &mut *counters })
}

/// A hash map's value, which stays valid while the program runs.
#[inline(always)]
pub fn value<T>(pointer: Option<*const T>) -> Option<&'static T> {
    // SAFETY: these maps are allocated once and for all, and hold only values that were written whole.
    pointer.map(|pointer| unsafe { &*pointer })
}
