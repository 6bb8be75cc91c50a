//! What the protocols share: a request's body, and ids for the profiles in it.

use std::hash::{DefaultHasher, Hash, Hasher};

pub struct Body {
    pub bytes: Vec<u8>,
    /// The size that the receiver's limit applies to: with all compression undone.
    pub unpacked: usize,
}

/// An id that is the same each time that `content` is sent, so a receiver can drop repeats.
pub fn content_id(content: impl Hash) -> u128 {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    let high = hasher.finish();
    high.hash(&mut hasher);
    u128::from(high) << 64 | u128::from(hasher.finish())
}
