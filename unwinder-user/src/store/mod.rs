//! Local history in SQLite. docs/store.md describes the layout, which is a promise to users.

mod counts;
mod database;
mod error;
mod feed;
mod filter;
mod interner;
mod intervals;
mod loader;
mod reader;
mod spelling;
mod sum;
mod sweep;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod timeline;
mod upkeep;
mod writer;

pub use error::{Error, Result};
pub use feed::Feed;
pub use filter::{Condition, Filter, key};
pub use intervals::nanos;
pub use reader::{Reader, Selection};
pub use spelling::parse_mode;
pub use upkeep::Retention;
pub use writer::Writer;
