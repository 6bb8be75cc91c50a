//! The licences of the code that is linked into the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use unwinder_testkit::command::output;

use crate::meter::cargo;

const PREAMBLE: &str = "\
The binary holds the Rust standard library (MIT or Apache-2.0), SQLite (public domain), and the
crates below, whose source is at https://crates.io. A static one also holds the GNU C Library
(LGPL-2.1-or-later, https://www.gnu.org/software/libc/). To link it with another, build unwinder
from its source.

";

pub fn text() -> Result<String> {
    let mut tree = cargo();
    tree.args(["tree", "--locked", "--package=unwinder", "--edges=normal,no-proc-macro"]);
    let tree = output(tree.args(["--prefix=none", "--format={p}"]))?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let mut metadata = cargo();
    metadata.args(["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]);
    let metadata: serde_json::Value = serde_json::from_str(&output(&mut metadata)?)?;
    let (mut text, mut holders) = (PREAMBLE.to_owned(), BTreeMap::<_, Vec<_>>::new());
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        if linked.contains(&*format!("{} v{}", field("name"), field("version"))) {
            writeln!(text, "{} {}: {}", field("name"), field("version"), field("license"))?;
            for licence in licence_texts(&Path::new(field("manifest_path")).with_file_name(""))? {
                holders.entry(licence).or_default().push(field("name"));
            }
        }
    }
    for (licence, names) in holders {
        write!(text, "\n======== {}\n\n{licence}\n", names.join(", "))?;
    }
    Ok(text)
}

fn licence_texts(folder: &Path) -> Result<Vec<String>> {
    let is_licence = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_uppercase();
        ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"].iter().any(|start| name.starts_with(start))
    };
    let files = fs::read_dir(folder)?.flatten().filter(is_licence);
    Ok(files.filter_map(|file| Some(fs::read_to_string(file.path()).ok()?.trim().into())).collect())
}
