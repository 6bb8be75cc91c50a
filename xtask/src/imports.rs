//! Holds the modules to docs/architecture.md: imports point down its list, and each of the big
//! libraries stays in its own module.

use std::fs;

use anyhow::{Context, Result, ensure};
use unwinder_testkit::checkout;

use crate::lint::files;

const SOURCE: &str = "unwinder-user/src";
const CONFINED: [(&str, &str); 5] = [
    ("aya::", "kernel"),
    ("perf_event_open_sys", "kernel"),
    ("blazesym::", "symbols"),
    ("gimli::", "cfi"),
    ("rusqlite::", "store"),
];

pub fn check() -> Result<()> {
    let page = fs::read_to_string(checkout("docs/architecture.md"))?;
    let listing = page.split_once("## The code").context("the list of modules is gone")?.1;
    let rows: Vec<Vec<_>> = (listing.lines().filter_map(|line| line.strip_prefix("      ")))
        .map(|line| line.split(' ').map_while(|word| word.strip_suffix('/')).collect())
        .collect();
    let level = |module: &str| rows.iter().position(|row| row.contains(&module));
    for path in files(&[&format!("{SOURCE}/*/*.rs")])? {
        let module = path.strip_prefix(SOURCE)?.iter().next().unwrap_or_default().to_string_lossy();
        let (name, text) = (path.display(), fs::read_to_string(checkout("").join(&path))?);
        let own = level(&module).with_context(|| format!("the list lacks {module}/"))?;
        for used in text.split("crate::").skip(1).filter_map(|rest| rest.split([':', ';']).next()) {
            ensure!(level(used).is_none_or(|used| used >= own), "{name} imports {used}, above it");
        }
        for (library, home) in CONFINED {
            ensure!(module == home || !text.contains(library), "{name}: {library} is for {home}/");
        }
    }
    Ok(())
}
