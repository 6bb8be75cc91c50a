//! The outermost fields of a pprof message, one at a time. Decoding it whole would let a small file
//! claim any amount of memory, and would not tell where a fault lies.

use prost::Message;

use crate::formats::error::{Fault, Place, ReadError};
use crate::formats::limits;

pub struct Field<'a> {
    pub tag: u64,
    /// The value of a number field.
    pub number: u64,
    /// The content of a message, a string or a packed list.
    pub bytes: &'a [u8],
}

impl Field<'_> {
    pub fn message<M: Message + Default>(&self) -> Result<M, Fault> {
        limits::PPROF_ENTRY_BYTES.check(self.bytes.len())?;
        M::decode(self.bytes).map_err(|error| Fault::Damaged(error.to_string()))
    }
}

/// Hands each field to `take`, and adds the place to its fault.
pub fn for_each<'a>(
    message: &'a [u8],
    mut take: impl FnMut(Field<'a>) -> Result<(), Fault>,
) -> Result<(), ReadError> {
    let mut rest = message;
    while !rest.is_empty() {
        let place = Place::Byte((message.len() - rest.len()) as u64);
        let field = next(&mut rest).ok_or_else(|| Fault::Damaged("a broken pprof field".into()));
        field.and_then(&mut take).map_err(|fault| fault.at(place))?;
    }
    Ok(())
}

fn next<'a>(rest: &mut &'a [u8]) -> Option<Field<'a>> {
    let key = varint(rest)?;
    let (number, length) = match key & 7 {
        0 => (varint(rest)?, 0),
        1 => (0, 8),
        2 => (0, varint(rest)?),
        5 => (0, 4),
        _ => return None,
    };
    let bytes = rest.split_off(..usize::try_from(length).ok()?)?;
    (key >> 3 != 0).then_some(Field { tag: key >> 3, number, bytes })
}

pub fn varint(rest: &mut &[u8]) -> Option<u64> {
    prost::decode_length_delimiter(rest).ok().map(|number| number as u64)
}

/// pprof has no magic number. It is binary, though, and opens with one of its own fields.
pub fn recognise(head: &[u8]) -> bool {
    let is_binary = head.iter().take(64).any(|byte| matches!(byte, 0..=8 | 0x10..=0x12));
    let is_known = |key: u8| matches!((key >> 3, key & 7), (1..=6 | 11 | 13, 2) | (7..=15, 0));
    let mut rest = head;
    is_binary
        && is_known(head[0])
        && next(&mut rest).is_some()
        && rest.first().is_none_or(|&key| is_known(key))
}

/// The entry that `id` names, or a fault.
pub fn known<'a, T>(entry: Option<&'a T>, what: &str, id: u64) -> Result<&'a T, Fault> {
    entry.ok_or_else(|| Fault::Damaged(format!("there is no {what} {id}")))
}
