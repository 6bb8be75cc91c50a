//! The chores that concern a whole host.

mod churn;
mod crowd;
mod guest_kernel;
mod vm;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Run the tests of `--all` in a QEMU guest with one of Debian's kernels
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
