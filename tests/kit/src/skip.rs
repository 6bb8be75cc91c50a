//! A test whose interpreter or tool is missing says so, and fails where everything is required.

use std::fs::OpenOptions;
use std::io::Write;

use anyhow::Context;

/// When set, a skip in the required set is a failure.
pub const REQUIRE: &str = "UNWINDER_TEST_REQUIRE";
/// Names the file to which each skip is added.
pub const LOG: &str = "UNWINDER_TEST_SKIPS";

/// Something in the required set. `None` means that the test should return.
pub fn required<T>(wanted: anyhow::Result<T>) -> Option<T> {
    match wanted {
        Err(why) if std::env::var_os(REQUIRE).is_some() => panic!("required, but missing: {why:#}"),
        wanted => optional(wanted),
    }
}

/// For a test without CAP_SYS_ADMIN, which some distributions demand of whoever samples.
pub fn unless_perfmon_is_enough() -> Option<()> {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?;
    let is_enough = level.trim().parse().is_ok_and(|level: i32| level <= 2);
    optional(is_enough.then_some(()).context("kernel.perf_event_paranoid is above 2"))
}

/// Something that only some machines have. `None` means that the test should return.
pub fn optional<T>(wanted: anyhow::Result<T>) -> Option<T> {
    let why = match wanted {
        Ok(found) => return Some(found),
        Err(why) => format!("{why:#}"),
    };
    let thread = std::thread::current();
    let line = format!("{}: {}\n", thread.name().unwrap_or("?"), why.lines().next().unwrap_or(""));
    eprint!("skipped {line}");
    if let Some(log) = std::env::var_os(LOG) {
        let log = OpenOptions::new().create(true).append(true).open(log);
        log.and_then(|mut log| log.write_all(line.as_bytes())).expect("cannot log the skip");
    }
    None
}
