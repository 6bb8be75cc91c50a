//! The project's chores, one verb each.

mod bench;
mod continuous;
mod dist;
mod ebpf;
mod fuzz;
mod host;
mod imports;
mod layouts;
mod lint;
mod meter;
mod pythons;
mod suite;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Verb {
    /// Fetch what the tests need and run them all
    Test(test::Args),
    /// Run the formatters, linters and type checkers
    Lint,
    /// Build the kernel program and update the committed object
    Ebpf(ebpf::Args),
    /// Fetch and make the interpreters that the tests run
    Pythons(pythons::Args),
    /// Generate the table of interpreter layouts from CPython's headers
    Layouts(layouts::Args),
    /// Build the tarball, the .deb and the wheel, and try each
    Dist(dist::Args),
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
    /// Run CPython's own tests with and without the profiler
    Suite(suite::Args),
    /// Measure unwinder beside its peers
    Bench(bench::Args),
    /// Measure how much unwinder slows its target, and a twin that it does not sample
    BenchSlowdown(bench::slowdown::Args),
    #[command(flatten)]
    Host(host::Verb),
    #[command(flatten)]
    Continuous(continuous::Verb),
}

fn main() -> ExitCode {
    let outcome = match Verb::parse() {
        Verb::Test(args) => test::main(args),
        Verb::Lint => lint::main(),
        Verb::Ebpf(args) => ebpf::main(args),
        Verb::Pythons(args) => pythons::main(args),
        Verb::Layouts(args) => layouts::main(args),
        Verb::Dist(args) => dist::main(args),
        Verb::Fuzz(args) => fuzz::main(args),
        Verb::Suite(args) => suite::main(args),
        Verb::Bench(args) => bench::main(args),
        Verb::BenchSlowdown(args) => bench::slowdown::main(args),
        Verb::Host(verb) => verb.run(),
        Verb::Continuous(verb) => verb.run(),
    };
    outcome
        .map_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
