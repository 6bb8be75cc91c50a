//! Claims about counts, times and the share of complete stacks need CPUs that nobody else wants.
//!
//! Beside other tests, a thread is often preempted by the very interrupt that samples it, and the
//! agent may have to wait its turn. A hypervisor can take the CPUs away too. So a test that misses
//! only such a claim is run again alone. A wrong stack never gets a second run.

use std::fs::OpenOptions;
use std::io::Write;

/// Names the file to which such tests are added. Without it, they fail at once.
pub const LOG: &str = "UNWINDER_TEST_CROWDED";
/// A miss in each of this many runs is a failure.
pub const TRIES: u32 = 4;

/// As `assert!`, for such a claim.
#[macro_export]
macro_rules! assert_alone {
    ($claim:expr, $($message:tt)+) => {
        let holds: bool = $claim;
        if !holds {
            $crate::crowding::missed(&format!($($message)+));
        }
    };
}

#[track_caller]
pub fn missed(message: &str) {
    let thread = std::thread::current();
    let test = thread.name().filter(|name| name.contains("::"));
    let Some((log, test)) = std::env::var_os(LOG).zip(test) else { panic!("{message}") };
    let line = format!("{test} {}\n", message.lines().next().unwrap_or(""));
    let log = OpenOptions::new().create(true).append(true).open(log);
    log.and_then(|mut log| log.write_all(line.as_bytes())).expect("cannot log the miss");
}
