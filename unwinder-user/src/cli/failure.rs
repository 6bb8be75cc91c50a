//! Errors as people see them: the cause, the remedy, and the exit status.

use std::fmt;
use std::io::Write;
use std::process::ExitCode;

use crate::capture::{Error, KernelError};
use crate::process::cgroup;

#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    cause: String,
    remedy: String,
}

impl Failure {
    pub fn new(status: u8, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { status, cause: cause.into(), remedy: remedy.into() }
    }

    /// Prints any error. One that carries no status of its own ends with `status`.
    pub fn report(error: &anyhow::Error, status: u8) -> ExitCode {
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
        error
            .downcast_ref::<Self>()
            .map(|failure| failure.status)
            .filter(|own| *own != 1)
            .unwrap_or(status)
            .into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\n  {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Failure {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let remedy = match &error {
            Error::NoProcess(_) => "find its pid with `pgrep -a python`, as this pid namespace sees it".to_owned(),
            Error::Unreadable(_) => "run unwinder with sudo, or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH".to_owned(),
            Error::Cgroup(cgroup::Error::NotMounted) => "mount it, or name the processes with -p".to_owned(),
            Error::Cgroup(cgroup::Error::NotFound(..)) => "give its folder, or its path from /proc/PID/cgroup".to_owned(),
            Error::Kernel(KernelError::NotPermitted) => {
                "run unwinder with sudo; in a container, it needs CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE on the host".to_owned()
            }
            Error::Kernel(KernelError::Paranoid(_)) => "give unwinder that capability, or run `sysctl kernel.perf_event_paranoid=2`".to_owned(),
            Error::Kernel(KernelError::RateTooHigh(_)) => "lower --rate, or raise kernel.perf_event_max_sample_rate".to_owned(),
            Error::Kernel(KernelError::NoBtf(_) | KernelError::Lacks(_)) => {
                "unwinder needs Linux 5.17 or later, built with CONFIG_DEBUG_INFO_BTF".to_owned()
            }
            Error::Kernel(KernelError::Refused { log, .. }) => match save_log(log) {
                Ok(path) => format!("this is a fault in unwinder: please report it with the log in {}", path.display()),
                Err(_) => format!("this is a fault in unwinder: please report it with this log:\n{log}"),
            },
            Error::Kernel(KernelError::Other(..)) | Error::Wait(_) => {
                "check the limits on locked memory and open files (`ulimit -a`), and that /proc is mounted".to_owned()
            }
        };
        Self::new(1, format!("{:#}", anyhow::Error::from(error)), remedy)
    }
}

fn save_log(log: &str) -> std::io::Result<std::path::PathBuf> {
    let mut file =
        tempfile::Builder::new().prefix("unwinder-verifier-").suffix(".log").tempfile()?;
    file.write_all(log.as_bytes())?;
    Ok(file.keep()?.1)
}
