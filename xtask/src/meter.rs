//! What a profiler costs, measured from outside it.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use unwinder_testkit::{checkout, command};

/// A running process.
#[derive(Clone, Copy)]
pub struct Meter(pub u32);

impl Meter {
    /// Of the threads that are alive.
    pub fn cpu_seconds(self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in fs::read_dir(self.proc("task"))? {
            let times = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanoseconds += number_after(&times, "").unwrap_or(0.0);
        }
        Ok(nanoseconds / 1e9)
    }

    /// A line of /proc/PID/status, such as `voluntary_ctxt_switches:`.
    pub fn status(self, field: &str) -> Result<f64> {
        number_after(&fs::read_to_string(self.proc("status"))?, field).context("no such field")
    }

    /// A line of /proc/PID/status, such as `VmRSS:`.
    pub fn megabytes(self, field: &str) -> Result<f64> {
        Ok(self.status(field)? * 1024.0 / 1e6)
    }

    pub fn open_files(self) -> Result<usize> {
        Ok(fs::read_dir(self.proc("fd"))?.count())
    }

    /// The sum of a field, such as `run_time_ns:` or `memlock:`, over its BPF programs and maps.
    pub fn bpf_total(self, field: &str) -> Result<f64> {
        let mut by_object = BTreeMap::new();
        for file in fs::read_dir(self.proc("fdinfo"))? {
            let facts = fs::read_to_string(file?.path()).unwrap_or_default();
            let id = ["prog_id:", "map_id:"].map(|id| number_after(&facts, id).map(|id| id as u64));
            by_object.extend(number_after(&facts, field).map(|value| (id, value)));
        }
        Ok(by_object.values().sum())
    }

    /// The megabytes of BPF maps that are mapped into it, and so count as resident too.
    pub fn mapped_bpf_megabytes(self) -> Result<f64> {
        let maps = fs::read_to_string(self.proc("smaps"))?;
        let resident =
            maps.split("anon_inode:bpf-map").skip(1).filter_map(|map| number_after(map, "Rss:"));
        Ok(resident.sum::<f64>() * 1024.0 / 1e6)
    }

    fn proc(self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0)
    }
}

fn number_after(text: &str, field: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
}

/// The kernel counts the run time of BPF programs while the result is kept.
pub fn time_bpf_programs() -> Result<OwnedFd> {
    const BPF_ENABLE_STATS: libc::c_long = 32;
    let run_time = 0_u32;
    // SAFETY: this command reads only the four bytes that it is given.
    let file = unsafe { libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &run_time, 4_usize) };
    ensure!(
        file >= 0,
        "cannot time BPF programs; run as root: {}",
        std::io::Error::last_os_error()
    );
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(file as i32) })
}

#[derive(clap::Args)]
pub struct Binary {
    /// The unwinder to measure [default: a release build, made now]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Binary {
    pub fn path(self) -> Result<PathBuf> {
        if let Some(given) = self.binary {
            return Ok(given.canonicalize()?);
        }
        command::run(cargo().args(["build", "--release", "--package", "unwinder"]))?;
        Ok(target_folder().join("release/unwinder"))
    }
}

pub fn target_folder() -> PathBuf {
    checkout("").join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout(""));
    cargo
}
