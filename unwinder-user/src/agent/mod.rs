//! The continuous loop: closes an interval, labels it, stores it, and tells the exporters.

mod clock;
pub mod config;
mod intervals;
mod keeper;
mod labels;
pub mod logging;
mod metrics;
pub mod values;

pub use intervals::Intervals;
pub use keeper::{Keeper, Unsaved};
pub use labels::Labels;
pub use metrics::{Health, Metrics};

/// Hands the memory of a finished query or sweep back to the system; glibc would keep it.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes no pointer, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}
