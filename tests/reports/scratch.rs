//! A folder in which a test runs `unwinder`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;
use unwinder_testkit::command;

pub const UNWINDER: &str = env!("CARGO_BIN_EXE_unwinder");
/// Ten samples of two processes, as `perf script` prints them.
pub const PERF_TEXT: &str = include_str!("data/perf-script.txt");
/// With `--frames all`.
pub const FOLDED: &str = include_str!("data/all.folded");

pub struct Scratch(TempDir);

impl Scratch {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| scratch.write(name, text));
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn url(&self, name: &str) -> String {
        format!("file://{}", self.path(name).display())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// A shell line in which `unwinder` is the program under test.
    pub fn shell(&self, line: &str) -> Command {
        let mut shell = Command::new("bash");
        let script = format!("set -o pipefail; unwinder() {{ \"$UNWINDER\" \"$@\"; }}; {line}");
        shell.args(["-c", &script]).env("UNWINDER", UNWINDER).current_dir(self.0.path());
        shell.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER");
        shell
    }

    /// The standard output of a line that succeeds.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        command::output(&mut self.shell(line)).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line)).unwrap()
    }

    /// The line must end with status 1 and say all of `words`. Returns what it said.
    #[track_caller]
    pub fn assert_refused(&self, line: &str, words: &[&str]) -> String {
        let output = self.shell(line).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(1), "{line}: {said}");
        assert_mentions(&said, words);
        said
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// For a test that changes users or uses the sampler.
pub fn root() -> anyhow::Result<()> {
    anyhow::ensure!(rustix::process::geteuid().is_root(), "this test needs root");
    Ok(())
}
