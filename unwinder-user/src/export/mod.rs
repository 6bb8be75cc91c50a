//! Sends the store's intervals to other back ends: OTLP profiles and Pyroscope.

mod client;
mod destination;
mod exporter;
mod otlp;
mod pyroscope;
mod request;

pub use client::Client;
pub use destination::{Destination, Protocol, Settings};
pub use exporter::{Counters, Exporter};
