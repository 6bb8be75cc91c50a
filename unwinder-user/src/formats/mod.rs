//! Profiles as files, one module a format.

pub mod comparison;
pub mod diff;
mod error;
mod firefox;
mod folded;
pub mod html;
mod input;
mod intake;
mod limits;
mod lines;
mod perf_names;
mod perf_script;
pub mod pprof;
mod speedscope;
pub mod spelling;
mod svg;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, Write};

use crate::profile::{Profile, ViewOptions};
pub use error::{Fault, ReadError};
pub use input::{Input, read};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An interactive page that works offline
    Html,
    /// A flame graph as a picture
    #[value(alias = "flamegraph")]
    Svg,
    /// One stack a line, with its count
    #[value(alias = "raw")]
    Folded,
    /// For `go tool pprof`, and for reading back with nothing lost
    Pprof,
    /// For speedscope
    Speedscope,
    /// For the Firefox Profiler
    Firefox,
    /// A table of the top functions
    Text,
}

impl Format {
    pub const DEFAULT: Self = Self::Html;

    pub const ENDINGS: &[(&str, Self)] = &[
        (".html", Self::Html),
        (".svg", Self::Svg),
        (".folded", Self::Folded),
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
        (".speedscope.json", Self::Speedscope),
        (".firefox.json", Self::Firefox),
    ];

    /// The format that the ending of a file's name stands for.
    pub fn of_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Self::ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, format)| format)
    }

    pub fn ending(self) -> Option<&'static str> {
        Self::ENDINGS.iter().find(|&&(_, format)| format == self).map(|&(ending, _)| ending)
    }

    pub fn holds_source(self) -> bool {
        matches!(self, Self::Html | Self::Pprof)
    }
}

/// Writes a view of `profile`, which should still have all its frames.
pub fn write(
    profile: &Profile,
    format: Format,
    options: &ViewOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        Format::Html => html::write(profile, options, out),
        Format::Svg => svg::write(&profile.view(options), out),
        Format::Folded => folded::write(&profile.view(options), out),
        Format::Pprof => out.write_all(&pprof::encode_whole(profile, options)),
        Format::Speedscope => speedscope::write(&profile.view(options), out),
        Format::Firefox => firefox::write(&profile.view(options), out),
        Format::Text => text::write(&profile.view(&ViewOptions { lines: false, ..*options }), out),
    }
}
