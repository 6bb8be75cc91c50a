//! The chores that concern a whole host.

#[derive(clap::Subcommand)]
pub enum Verb {}

impl Verb {
    pub fn run(self) -> anyhow::Result<()> {
        match self {}
    }
}
