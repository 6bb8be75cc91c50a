//! The options that say where a profile goes, in which format and in which view.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::output_file::{self, OutputFile, Owner};
use crate::formats::{self, Format};
use crate::profile::{Profile, View, ViewOptions};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct OutputArgs {
    /// Where to write; may be repeated. The ending picks the format: .html, .svg, .folded, .pb.gz,
    /// .pprof, .speedscope.json or .firefox.json. `-` is standard output
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// The format of each output whose ending names none
    #[arg(short, long)]
    format: Option<Format>,
    /// Which frames to show
    #[arg(long, value_name = "VIEW", default_value = "mixed")]
    frames: View,
    /// Add a root frame for each process, thread, or both with a comma
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    by: Vec<Key>,
    /// One frame a Python function, not one a line
    #[arg(long)]
    no_lines: bool,
    /// Leave source text out of HTML and pprof files
    #[arg(long)]
    no_source: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Key {
    Process,
    Thread,
}

impl OutputArgs {
    pub fn tells_owners_apart(&self) -> bool {
        !self.by.is_empty()
    }

    /// Refuses what could not be written later. Without `-o`, the file is named `default_stem`.
    pub fn prepare(&self, default_stem: &str, owner: Owner) -> Result<Outputs> {
        let default = [match self.format.unwrap_or(Format::DEFAULT).ending() {
            Some(ending) => PathBuf::from(format!("{default_stem}{ending}")),
            None => PathBuf::from("-"),
        }];
        let paths = if self.outputs.is_empty() { &default[..] } else { &self.outputs };
        let files = paths.iter().map(|path| self.file(path, owner)).collect::<Result<_>>()?;
        let view = ViewOptions {
            frames: self.frames,
            by_process: self.by.contains(&Key::Process),
            by_thread: self.by.contains(&Key::Thread),
            lines: !self.no_lines,
        };
        Ok(Outputs { files, view, with_source: !self.no_source, owner })
    }

    fn file(&self, path: &Path, owner: Owner) -> Result<(OutputFile, Format)> {
        let file = OutputFile::prepare(path, owner)?;
        match Format::of_name(file.name()).or(self.format) {
            Some(format) => Ok((file, format)),
            None if file.is_stream() => Ok((file, Format::Folded)),
            None => {
                let endings: Vec<_> = Format::ENDINGS.iter().map(|&(ending, _)| ending).collect();
                let (name, endings) = (file.name(), endings.join(", "));
                bail!(
                    "the ending of {name} names no format; use one of {endings}, or add -f FORMAT"
                )
            }
        }
    }
}

/// Outputs that are known to be writable.
pub struct Outputs {
    files: Vec<(OutputFile, Format)>,
    view: ViewOptions,
    with_source: bool,
    owner: Owner,
}

impl Outputs {
    /// Whether [`Profile::sources`] would be used.
    pub fn wants_source(&self) -> bool {
        self.with_source && self.files.iter().any(|(_, format)| format.holds_source())
    }

    /// Returns the names written. If an output fails, the others are still written, and the error
    /// says where the recording was saved instead.
    pub fn write(self, profile: &Profile) -> Result<Vec<String>> {
        let mut profile = Cow::Borrowed(profile);
        if !self.with_source && !profile.sources.is_empty() {
            profile.to_mut().sources.clear();
        }
        let (mut written, mut failures) = (Vec::new(), Vec::new());
        for (file, format) in self.files {
            let name = file.name().to_owned();
            match file.write_with(|out| formats::write(&profile, format, &self.view, out)) {
                Ok(()) => written.push(name),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        if failures.is_empty() {
            return Ok(written);
        }
        let failures = failures.join("; ");
        let folders = [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into(), ".".into()];
        match folders.iter().find_map(|folder| rescue(&profile, folder, self.owner).ok()) {
            Some(path) => bail!(
                "{failures}; the recording was saved as {} (convert it with `unwinder report`)",
                path.display()
            ),
            None => bail!("{failures}; no temporary folder could take the recording either"),
        }
    }
}

fn rescue(profile: &Profile, folder: &Path, owner: Owner) -> io::Result<PathBuf> {
    let mut bytes = Vec::new();
    formats::write(profile, Format::Pprof, &ViewOptions::default(), &mut bytes)?;
    let mut file =
        tempfile::Builder::new().prefix("unwinder-").suffix(".pb.gz").tempfile_in(folder)?;
    file.write_all(&bytes)?;
    output_file::give(file.as_file(), owner);
    Ok(file.keep()?.1)
}
