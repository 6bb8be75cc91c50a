//! Reads the profile that an argument names.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::formats::{self, Input};
use crate::perf::Perf;
use crate::profile::Profile;

pub struct Loaded {
    pub profile: Profile,
    pub is_folded: bool,
}

/// `-` is standard input. A profile with no title gets the file's name.
pub fn load(path: &Path) -> Result<Loaded> {
    let mut loaded = read(path).with_context(|| format!("cannot read {}", name(path)))?;
    if loaded.profile.header.title.is_empty() {
        loaded.profile.header.title = name(path);
    }
    Ok(loaded)
}

pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

fn read(path: &Path) -> Result<Loaded> {
    let (source, is_plain_perf_data): (Box<dyn Read>, _) = if path == Path::new("-") {
        (Box::new(io::stdin().lock()), false)
    } else {
        let file = File::open(path)?;
        let mut magic = [0; 4];
        let is_plain = file.read_exact_at(&mut magic, 0).is_ok() && &magic == b"PERF";
        // Another process would find something else under /dev/stdin.
        (Box::new(file), is_plain && !path.starts_with("/dev") && !path.starts_with("/proc"))
    };
    let input = formats::read(source)?;
    let is_folded = matches!(input, Input::Folded(_));
    let profile = match input {
        Input::Pprof(profile) | Input::Folded(profile) | Input::PerfScript(profile) => profile,
        Input::PerfData(mut data) => {
            let perf = Perf::find().context("perf.data is read through `perf script`")?;
            if is_plain_perf_data { perf.read(path)? } else { perf.read_stream(&mut data)? }
        }
    };
    Ok(Loaded { profile, is_folded })
}
