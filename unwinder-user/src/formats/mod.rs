//! Profiles as files, one module a format.

pub mod folded;
pub mod pprof;
pub mod spelling;
pub mod svg;
mod text;

use std::io::{self, Write};

use crate::profile::{Profile, ViewOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A flame graph as a picture
    #[value(alias = "flamegraph")]
    Svg,
    /// One stack a line, with its count
    #[value(alias = "raw")]
    Folded,
    /// For `go tool pprof`, and for reading back with nothing lost
    Pprof,
    /// A table of the top functions
    Text,
}

impl Format {
    pub const DEFAULT: Self = Self::Svg;

    pub const ENDINGS: &[(&str, Self)] = &[
        (".svg", Self::Svg),
        (".folded", Self::Folded),
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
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
        matches!(self, Self::Pprof)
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
        Format::Svg => svg::write(&profile.view(options), out),
        Format::Folded => folded::write(&profile.view(options), out),
        Format::Pprof => out.write_all(&pprof::encode(&profile.view(options))),
        Format::Text => text::write(&profile.view(&ViewOptions { lines: false, ..*options }), out),
    }
}
