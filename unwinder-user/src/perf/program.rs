//! The perf program on this machine.

use std::io;
use std::process::{Command, Stdio};

use crate::formats::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("perf is not on PATH; install it (Debian: linux-perf, Ubuntu: linux-tools-generic)")]
    Missing,
    #[error("`perf {verb}` failed: {said}")]
    Failed { verb: &'static str, said: String },
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("cannot run perf")]
    Io(#[from] io::Error),
}

impl Error {
    /// `said` is perf's standard error, whose first lines give the cause.
    pub(super) fn failed(verb: &'static str, said: &[u8]) -> Self {
        let said = String::from_utf8_lossy(said);
        let words: Vec<_> = said.split_whitespace().take(80).collect();
        let said = crate::formats::spelling::printable(&words.join(" ")).into_owned();
        Self::Failed { verb, said }
    }
}

pub struct Perf {
    /// Such as `6.1.187`.
    pub version: String,
}

impl Perf {
    pub fn find() -> Result<Self, Error> {
        let output = match command().arg("version").output() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::Missing),
            output => output?,
        };
        let said = String::from_utf8_lossy(&output.stdout);
        match said.trim().strip_prefix("perf version") {
            Some(version) => Ok(Self { version: version.trim().into() }),
            None => Err(Error::failed("version", &output.stderr)),
        }
    }

    /// Whether this version reads a jitdump's unwind tables correctly. An unknown one is trusted.
    pub fn reads_jitdump_tables(&self) -> bool {
        let mut numbers = self.version.split(['.', '-']).map(str::parse::<u32>);
        let mut next = || numbers.next().and_then(Result::ok);
        match (next(), next(), next().unwrap_or(0)) {
            (Some(6), Some(1), patch) => patch >= 91,
            (Some(6), Some(6), patch) => patch >= 14,
            (Some(6), Some(7), patch) => patch >= 2,
            (Some(major), Some(minor), _) => (major, minor) >= (6, 8),
            _ => true,
        }
    }
}

/// perf, kept from the network, from a pager and from the locale's decimal mark.
pub(super) fn command() -> Command {
    let mut perf = Command::new("perf");
    perf.env_remove("DEBUGINFOD_URLS").env("LC_ALL", "C").env("PERF_PAGER", "cat");
    perf.stdin(Stdio::null());
    perf
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fixed_releases_read_jitdump_tables() {
        let reads = |version: &&str| Perf { version: version.to_string() }.reads_jitdump_tables();
        assert!(
            ["6.1.91", "6.6.14", "6.7.2", "6.8.g1a2b", "6.12.0-55.el10", "7.0"].iter().all(reads)
        );
        assert!(!["5.15.160", "6.1.90", "6.5.13", "6.6.13", "6.7"].iter().any(reads));
    }
}
