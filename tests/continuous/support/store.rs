//! A store in a temporary folder.

use std::path::PathBuf;
use std::process::Command;

use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags};
use unwinder_testkit::{checkout, command};

use super::{Program, unwinder};

pub struct Store {
    pub scratch: tempfile::TempDir,
}

impl Store {
    pub fn new() -> Self {
        Self { scratch: tempfile::tempdir().unwrap() }
    }

    /// The services `api` and `worker`, with 321 samples each in each interval. CPU has an hour on
    /// 2026-01-01, a minute on the 8th and two intervals on the 10th; then comes one off the CPU.
    pub fn of_format_1() -> Self {
        let store = Self::new();
        std::fs::create_dir(store.folder()).unwrap();
        let fixture = checkout("tests/continuous/fixtures/format-1/history.db");
        std::fs::copy(fixture, store.database()).unwrap();
        store
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("store")
    }

    pub fn database(&self) -> PathBuf {
        self.folder().join("history.db")
    }

    pub fn command(&self, verb: &str) -> Command {
        let mut command = unwinder();
        command.current_dir(self.scratch.path()).arg(verb).arg("--store").arg(self.folder());
        command
    }

    /// Writes a file in the folder where commands run.
    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.scratch.path().join(name), text).unwrap();
    }

    pub fn folded(&self, flags: &[&str]) -> String {
        command::output(self.command("query").args(["-f", "folded", "-o", "-"]).args(flags))
            .unwrap()
    }

    pub fn samples(&self, flags: &[&str]) -> u64 {
        Self::samples_in(&self.folded(flags))
    }

    pub fn samples_in(folded: &str) -> u64 {
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// Reads one value as docs/store.md says that other programs may.
    pub fn sql<T: FromSql>(&self, query: &str) -> T {
        let database =
            Connection::open_with_flags(self.database(), OpenFlags::SQLITE_OPEN_READ_ONLY);
        database.unwrap().query_row(query, [], |row| row.get(0)).unwrap()
    }

    /// `unwinder serve` on a free port, and its URL.
    pub fn serve(&self, flags: &[&str]) -> (Program, String) {
        let mut command = self.command("serve");
        command.args(["--listen", "0"]).args(flags);
        let mut server = Program::start(command);
        let greeting = server.wait_for("Serving");
        let url = greeting["message"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned();
        (server, url)
    }
}
