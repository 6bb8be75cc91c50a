//! The chores that concern a whole host.

mod churn;
mod crowd;
mod debian_suite;
mod guest;
mod guest_build;
mod guest_kernel;
mod guest_tests;
mod vm;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Run tests in a QEMU guest with one of Debian's kernels, on either CPU
    Vm(vm::Args),
    /// Measure a recording of a cgroup in which processes come and go
    Churn(churn::Args),
}

impl Verb {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Vm(args) => vm::run(args),
            Self::Churn(args) => churn::run(args),
        }
    }
}
