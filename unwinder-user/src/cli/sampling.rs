//! The arguments that say how often to sample, for how long, and what to count.

use std::time::Duration;

use super::target::TargetArgs;
use crate::agent::values;
use crate::capture::Options;
use crate::profile::Mode;

/// The part that another profiler can be told too.
#[derive(clap::Args)]
#[group(skip)]
pub struct ClockArgs {
    /// Samples a second for each running thread [default: 997, or 99 for a cgroup or the host]
    #[arg(short, long, short_alias = 'F', value_name = "HZ", value_parser = values::rate)]
    rate: Option<u32>,
    /// Stop after this time, such as 30, 500ms or 5m; a started command then gets SIGTERM
    #[arg(short, long, value_name = "TIME", value_parser = values::span)]
    duration: Option<Duration>,
}

impl ClockArgs {
    pub fn duration(&self) -> Duration {
        self.duration.unwrap_or(Duration::MAX)
    }

    /// For a command that requires a target.
    pub fn options(&self, target: &TargetArgs) -> Options {
        let defaults = target.options(target.target().expect("clap requires a target"));
        Options { rate: self.rate.unwrap_or(defaults.rate), ..defaults }
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct SamplingArgs {
    #[command(flatten)]
    pub clock: ClockArgs,
    /// What to count: cpu, wall, off-cpu, gil (holding it) or gil-wait
    #[arg(long, default_value = "cpu", value_parser = values::mode)]
    mode: Mode,
    /// Show the running asyncio task and those that await it; in wall mode, suspended tasks too
    #[arg(long = "async")]
    tasks: bool,
}

impl SamplingArgs {
    pub fn options(&self, target: &TargetArgs) -> Options {
        Options { mode: self.mode, tasks: self.tasks, ..self.clock.options(target) }
    }
}
