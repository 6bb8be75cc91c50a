//! What the tests and the chores share.

pub mod browser;
pub mod cache;
pub mod cgroup;
pub mod command;
pub mod cpu;
pub mod crowding;
pub mod native;
pub mod packages;
pub mod pythons;
pub mod skip;

use std::path::{Path, PathBuf};

/// A path in the checkout.
pub fn checkout(relative: &str) -> PathBuf {
    let kit = Path::new(env!("CARGO_MANIFEST_DIR"));
    kit.ancestors().nth(2).expect("the kit lies two folders deep").join(relative)
}
