//! Records a running process.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{Error, Profile};
use crate::capture::{self, Capture, Options, Target};
use crate::process;

/// Samples the CPU time of a running process and its descendants.
#[derive(Clone, Debug)]
#[must_use]
pub struct Recorder {
    pid: u32,
    rate: Option<u32>,
}

impl Recorder {
    /// For the process `pid`, as this process's pid namespace sees it.
    pub fn new(pid: u32) -> Self {
        Self { pid, rate: None }
    }

    /// Sets the samples a second for each running thread. The default is 997.
    pub fn rate(self, rate: u32) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// Blocks until `duration` has passed or the process has ended.
    ///
    /// It changes none of this process's signal handlers, limits or priorities. Warnings go to
    /// the `log` crate.
    ///
    /// # Errors
    ///
    /// If there is no such process, the rate is zero or above the kernel's limit, or the kernel
    /// or this process's privileges do not allow it. `unwinder doctor` explains the last two.
    pub fn record(&self, duration: Duration) -> Result<Profile, Error> {
        let defaults = Options::new(Target::Pids(vec![self.pid]));
        let options = Options { rate: self.rate.unwrap_or(defaults.rate), ..defaults };
        if options.rate == 0 {
            return Err(Error::new("the rate must be at least one sample a second"));
        }
        let end = process::tree::process_of(self.pid).and_then(process::end_notice);
        let end = end.ok_or(capture::Error::NoProcess(self.pid)).map_err(Error::new)?;
        let mut capture = Capture::start(&options).map_err(Error::new)?;
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed()) {
            if capture.poll(left, &[end.as_fd()]).map_err(Error::new)?.is_some() {
                break;
            }
        }
        capture.stop();
        let mut profile = capture.take_profile();
        profile.header.title = format!("pid {}", self.pid);
        Ok(Profile::new(profile))
    }
}
