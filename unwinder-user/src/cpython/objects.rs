//! Reads Python objects from a process that may be changing them. Each is checked by its type,
//! and whatever does not fit gives `None`.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unwinder_common::Memory;
use unwinder_common::python::Layout;
use unwinder_common::python::code::Span;

use super::Offsets;
use crate::process::{Pid, ProcessMemory};

const LONGEST_STRING: u32 = 1024;
const MOST_ITEMS: u64 = 1 << 20;
const DIGIT_BITS: u32 = 30;

pub struct Objects {
    pub memory: ProcessMemory,
    pub layout: Layout,
    pub offsets: Rc<Offsets>,
    /// Whether a type has a name. One reading is too brief for a type to give way to another.
    types: RefCell<FxHashMap<(u64, &'static str), bool>>,
}

impl Objects {
    pub fn new(pid: Pid, layout: Layout, offsets: Rc<Offsets>) -> Self {
        Self { memory: ProcessMemory::new(pid), layout, offsets, types: RefCell::default() }
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.memory.word(base.wrapping_add(offset)).ok()
    }

    pub fn field(&self, base: u64, name: &str) -> Option<u64> {
        self.word(base, self.offsets.get(name)?)
    }

    pub fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let mut words = vec![0; (count <= 3 * MOST_ITEMS).then_some(count)? as usize];
        self.memory.read(address, bytemuck::cast_slice_mut(&mut words)).ok().map(|()| words)
    }

    /// What follows the object's header.
    pub fn first_field(&self, object: u64) -> Option<u64> {
        self.word(object, u64::from(self.layout.object_type) + 8)
    }

    fn type_of(&self, object: u64) -> Option<u64> {
        self.word(object, self.layout.object_type.into())
    }

    /// Whether the object's own type has this name.
    pub fn is(&self, object: u64, name: &'static str) -> bool {
        let Some(class) = self.type_of(object) else { return false };
        *self.types.borrow_mut().entry((class, name)).or_insert_with(|| {
            let own = self.field(class, "type_name");
            let own = own.and_then(|own| self.memory.bytes(own, name.len() + 1).ok());
            own.is_some_and(|own| own.strip_suffix(&[0]) == Some(name.as_bytes()))
        })
    }

    /// A long one is cut, and ends in `…`.
    pub fn string(&self, object: u64) -> Option<String> {
        let layout = self.is(object, "str").then_some(&self.layout)?;
        let state = self.word(object, layout.string_state.into())? as u32;
        let characters = self.word(object, layout.string_length.into())?;
        let span = Span::of_string(&self.memory, layout, object, state, characters).ok()?;
        let length = span.length.min(LONGEST_STRING * span.width);
        let text =
            super::text(&self.memory.bytes(span.address, length as usize).ok()?, span.width)?;
        Some(if length < span.length { text + "…" } else { text })
    }

    /// The magnitude of an `int` that fits.
    pub fn integer(&self, object: u64) -> Option<u64> {
        let size = self.field(object, "long_size").filter(|_| self.is(object, "int"))?;
        let count = Some(size >> self.offsets.get("long_size_shift")?).filter(|it| *it <= 3)?;
        let digits = object.wrapping_add(self.offsets.get("long_digits")?);
        let bytes = self.memory.bytes(digits, count as usize * 4).ok()?;
        bytes.as_chunks().0.iter().rev().try_fold(0_u64, |sum, digit| {
            sum.checked_mul(1 << DIGIT_BITS)?.checked_add(u32::from_le_bytes(*digit).into())
        })
    }

    /// The keys and values of a `dict`.
    pub fn items(&self, dict: u64) -> Option<Vec<(u64, u64)>> {
        let keys = self.field(dict, "dict_keys").filter(|_| self.is(dict, "dict"))?;
        self.entries(keys, self.field(dict, "dict_values")?)
    }

    /// `values` is zero unless they are kept apart from keys that instances share.
    fn entries(&self, keys: u64, values: u64) -> Option<Vec<(u64, u64)>> {
        let count = self.field(keys, "keys_count").filter(|count| *count <= MOST_ITEMS)?;
        let (index_bytes, has_hashes) = match self.field(keys, "keys_size") {
            Some(size @ ..=0xff) => (size, true),
            Some(size @ ..=0xffff) => (size * 2, true),
            Some(size) => (size.checked_mul(4)?, true),
            None => (
                1_u64.checked_shl(self.field(keys, "keys_index_bits")? as u32 & 0xff)?,
                self.field(keys, "keys_kind")? as u8 == 0,
            ),
        };
        let start = keys.wrapping_add(self.offsets.get("keys_indices")?).wrapping_add(index_bytes);
        let (key, width) = if has_hashes { (1, 3) } else { (0, 2) };
        let entries = self.words(start, count * width)?;
        let mut items: Vec<_> =
            entries.chunks(width as usize).map(|entry| (entry[key], entry[key + 1])).collect();
        if values != 0 {
            let apart =
                self.words(values.wrapping_add(self.offsets.get("values_items")?), count)?;
            items.iter_mut().zip(apart).for_each(|(item, value)| item.1 = value);
        }
        items.retain(|(key, value)| *key != 0 && *value != 0);
        Some(items)
    }

    pub fn find(&self, items: &[(u64, u64)], name: &str) -> Option<u64> {
        let length = |key: u64| self.word(key, self.layout.string_length.into());
        let is_named = |key: u64| {
            length(key) == Some(name.len() as u64) && self.string(key).as_deref() == Some(name)
        };
        items.iter().find(|(key, _)| is_named(*key)).map(|(_, value)| *value)
    }

    /// An attribute that an instance or a module holds itself.
    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        self.find(&self.attributes(object)?, name)
    }

    pub fn attributes(&self, object: u64) -> Option<Vec<(u64, u64)>> {
        let class = self.type_of(object)?;
        let flags = self.field(class, "type_flags")?;
        let has = |flag| self.offsets.get(flag).is_some_and(|flag| flags & flag != 0);
        if !has("flag_managed") {
            let offset = self.field(class, "type_dict_offset").filter(|at| *at as i64 > 0)?;
            return self.items(self.word(object, offset)?);
        }
        // Until something asks for its `__dict__`, an instance has only an array of values.
        let values = match self.field(object, "managed_dict")? {
            0 if has("flag_inline") => object.wrapping_add(self.field(class, "type_size")?),
            0 => self.field(object, "managed_values").filter(|values| *values != 0)?,
            tagged if tagged & 1 == 1 => tagged.wrapping_add(1),
            dict => return self.items(dict),
        };
        self.entries(self.field(class, "type_keys")?, values)
    }
}
