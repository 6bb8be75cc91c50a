//! The arguments that say whom to sample and how.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::capture::{Options, Target};
use crate::process::{self, Pid};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// A running process; may be repeated
    #[arg(short, long, value_name = "PID", group = "target", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pid: Vec<Pid>,
    /// A cgroup (v2) and those below it
    #[arg(long, value_name = "PATH", group = "target")]
    pub cgroup: Option<PathBuf>,
    /// Every process on the host
    #[arg(short, long, group = "target")]
    pub all: bool,
    /// Leave out the descendants of the command or the processes
    #[arg(long, conflicts_with_all = ["cgroup", "all"])]
    pub no_children: bool,
    /// Under sudo, keep root for the command and the outputs
    #[arg(long)]
    pub as_root: bool,
    /// A command to start, after `--`
    #[arg(last = true, value_name = "COMMAND", group = "target")]
    pub command: Vec<OsString>,
}

impl TargetArgs {
    /// `None` if no argument names one.
    pub fn target(&self) -> Option<Target> {
        if !self.command.is_empty() {
            Some(Target::Launched)
        } else if !self.pid.is_empty() {
            Some(Target::Pids(self.pid.clone()))
        } else {
            self.cgroup.clone().map(Target::Cgroup).or(self.all.then_some(Target::Host))
        }
    }

    /// The options for `target`, with its default rate.
    pub fn options(&self, target: Target) -> Options {
        Options { follow_children: !self.no_children, ..Options::new(target) }
    }

    pub fn title(&self) -> String {
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let pids: Vec<_> = self.pid.iter().map(Pid::to_string).collect();
        match (&self.pid[..], &self.cgroup) {
            _ if !words.is_empty() => words.join(" "),
            ([pid], _) => format!("{} (pid {pid})", process::command_line(*pid).join(" ")),
            ([_, ..], _) => format!("pids {}", pids.join(", ")),
            (_, Some(cgroup)) => format!("cgroup {}", cgroup.display()),
            _ => "all processes".to_owned(),
        }
    }
}
