//! The project's chores, one verb each.

mod continuous;
mod ebpf;
mod layouts;
mod pythons;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Verb {
    /// Build the kernel program and update the committed object
    Ebpf(ebpf::Args),
    /// Fetch and make the interpreters that the tests run
    Pythons(pythons::Args),
    /// Generate the table of interpreter layouts from CPython's headers
    Layouts(layouts::Args),
    #[command(flatten)]
    Continuous(continuous::Verb),
}

fn main() -> anyhow::Result<()> {
    match Verb::parse() {
        Verb::Ebpf(args) => ebpf::main(args),
        Verb::Pythons(args) => pythons::main(args),
        Verb::Layouts(args) => layouts::main(args),
        Verb::Continuous(verb) => verb.run(),
    }
}
