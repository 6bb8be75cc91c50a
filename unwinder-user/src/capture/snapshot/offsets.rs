//! The offsets that only a snapshot needs: a section of `offsets.txt` for each version.
//!
//! `UNWINDER_WRITE_OFFSETS=1 cargo test snapshot::offsets` writes it anew from the headers.

use rustc_hash::FxHashMap;

use crate::capture::target::Interpreter;

const TABLE: &str = include_str!("offsets.txt");

/// Empty for a version that the table lacks. A negative offset is in two's complement.
#[derive(Default)]
pub struct Offsets(FxHashMap<&'static str, u64>);

impl Offsets {
    pub fn of(python: &Interpreter) -> Self {
        let free_threaded = python.build().version.is_some_and(|version| version.free_threaded);
        let heading = format!("[3.{}{}]", python.minor, if free_threaded { "t" } else { "" });
        let section = TABLE.lines().skip_while(|line| *line != heading).skip(1);
        let pairs = section.take_while(|line| !line.is_empty()).flat_map(str::split_whitespace);
        let own = |place: u64| {
            let address = python.binary.python.runtime?.wrapping_add(place);
            Some(u64::from_le_bytes(*python.binary.elf.read(address, 8).ok()?.first_chunk()?))
        };
        let field = |pair: &'static str| {
            let (name, value) = pair.split_once('=')?;
            let value = value.parse::<i64>().ok()? as u64;
            match name.strip_prefix("own.") {
                Some(name) => Some((name, own(value)?)),
                None => Some((name, value)),
            }
        };
        Self(pairs.filter_map(field).collect())
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use unwinder_testkit::command::output;
    use unwinder_testkit::{checkout, pythons, skip};

    #[test]
    fn the_table_agrees_with_the_headers() {
        let (here, scratch) = (checkout("unwinder-user/src/capture/snapshot"), tempfile::tempdir());
        let probe = scratch.as_ref().unwrap().path().join("probe");
        let mut table = String::from("# Generated from offsets.c.\n");
        for version in pythons::VERSIONS {
            let Some(python) = skip::required(pythons::get(version)) else { return };
            let include = python.config("INCLUDEPY").unwrap();
            let folders = ["", "/internal", "/internal/mimalloc"];
            let mut compile = Command::new("cc");
            compile.args(folders.map(|folder| format!("-I{include}{folder}"))).args(["-w", "-o"]);
            output(compile.arg(&probe).arg(here.join("offsets.c"))).unwrap();
            let printed = output(&mut Command::new(&probe)).unwrap();
            let pairs: Vec<_> = printed.lines().map(|line| line.replace(' ', "=")).collect();
            table += &format!("\n[{version}]\n");
            table.extend(pairs.chunks(4).map(|line| line.join(" ") + "\n"));
        }
        match std::env::var_os("UNWINDER_WRITE_OFFSETS") {
            Some(_) => std::fs::write(here.join("offsets.txt"), table).unwrap(),
            None => assert_eq!(table, super::TABLE),
        }
    }
}
