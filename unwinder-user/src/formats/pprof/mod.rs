//! pprof: gzipped protocol buffers.

mod decode;
mod encode;
mod fields;
mod messages;
mod recording;

use std::io::Read;

use prost::Message;

use super::error::{Fault, Place, ReadError};
use super::limits;
use crate::profile::{Profile, ViewOptions};
pub use encode::encode;
pub(super) use fields::recognise;

/// The view for other tools, then the whole recording in fields that they pass over.
pub(super) fn encode_whole(profile: &Profile, options: &ViewOptions) -> Vec<u8> {
    let mut bytes = encode::message(&profile.view(options)).encode_to_vec();
    recording::append(profile, &mut bytes);
    encode::gzip(&bytes)
}

/// Reads pprof that is already unpacked.
pub(super) fn read(source: impl Read) -> Result<Profile, ReadError> {
    let mut bytes = Vec::new();
    let outcome = source.take(limits::PPROF_BYTES.most + 1).read_to_end(&mut bytes);
    outcome.map_err(|error| Fault::from(error).at(Place::Byte(bytes.len() as u64)))?;
    limits::PPROF_BYTES.check(bytes.len())?;
    let shown = decode::decode(&bytes)?;
    // A tool that edits the samples may carry along the fields that it does not know.
    let whole = recording::read(&bytes)?.filter(|it| it.sample_count() == shown.sample_count());
    Ok(whole.unwrap_or(shown))
}
