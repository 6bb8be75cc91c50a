//! The project's chores, one verb each.

mod continuous;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Verb {
    #[command(flatten)]
    Continuous(continuous::Verb),
}

fn main() -> anyhow::Result<()> {
    match Verb::parse() {
        Verb::Continuous(verb) => verb.run(),
    }
}
