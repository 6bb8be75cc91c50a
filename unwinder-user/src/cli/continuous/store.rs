//! The `--store` option, and what to do about each fault of a store.

use std::path::{Path, PathBuf};

use crate::store::Error;

const DEFAULT: &str = "/var/lib/unwinder";

#[derive(clap::Args)]
pub struct StoreArgs {
    /// The store's folder [default: /var/lib/unwinder]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
}

impl StoreArgs {
    pub fn folder(self, configured: Option<PathBuf>) -> PathBuf {
        self.store.or(configured).unwrap_or_else(|| DEFAULT.into())
    }
}

pub fn explain(folder: &Path, error: Error) -> anyhow::Error {
    let remedy = match error {
        Error::Missing => "`unwinder agent` makes one; if it is elsewhere, add --store DIR",
        Error::InUse => "stop that agent, or give this one another folder with --store DIR",
        Error::Denied => {
            "a store is private to its owner, so use sudo, or name another with --store"
        }
        Error::Foreign(_) => "run the agent as that user, or name another folder with --store",
        Error::Format(_) => "use a newer unwinder, or name another folder with --store",
        Error::Damaged(_) => {
            "it has been left as it is; move the folder aside to start a new store"
        }
        Error::Full => "free some space, or name a folder on another disk with --store",
        Error::Io(_) | Error::Engine(_) => {
            "check the folder and its disk, or name another with --store"
        }
    };
    anyhow::anyhow!("cannot use the store {}: {error}; {remedy}", folder.display())
}
