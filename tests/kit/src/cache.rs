//! Downloads and builds, kept outside the checkout and made once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// `$UNWINDER_CACHE`, else `unwinder` in the user's cache folder.
pub fn root() -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    variable("UNWINDER_CACHE").unwrap_or_else(|| {
        let home = || variable("HOME").unwrap_or_else(std::env::temp_dir).join(".cache");
        variable("XDG_CACHE_HOME").unwrap_or_else(home).join("unwinder")
    })
}

/// The folder `name` in the cache, if it has been made.
pub fn existing(name: &str) -> Option<PathBuf> {
    root().join(format!("{name}.ready")).exists().then(|| root().join(name))
}

/// The folder `name` in the cache. `make` creates it unless an earlier run did so from the same
/// `recipe`. Any number of threads and processes may ask at once.
pub fn provide(
    name: &str,
    recipe: &str,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = root().join(name);
    let ready = root().join(format!("{name}.ready"));
    let parent = folder.parent().context("a cache entry needs a name")?;
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let lock = File::create(root().join(format!("{name}.lock")))?;
    lock.lock()?;
    if fs::read_to_string(&ready).is_ok_and(|made| made == recipe) && folder.exists() {
        return Ok(folder);
    }
    if ready.exists() {
        fs::remove_file(&ready)?;
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    make(&folder).with_context(|| format!("cannot make {name}"))?;
    fs::write(ready, recipe)?;
    Ok(folder)
}
