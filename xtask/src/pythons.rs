//! Fetches and makes the interpreters that the tests run.

use anyhow::{Result, ensure};
use unwinder_testkit::pythons::{self, FROM_SOURCE, VARIANTS, VERSIONS};

#[derive(clap::Args)]
pub struct Args {
    /// Also compile the builds that no registry serves, which takes minutes each
    #[arg(long)]
    from_source: bool,
}

pub fn main(args: Args) -> Result<()> {
    let compiled = FROM_SOURCE.iter().filter(|_| args.from_source);
    let mut missing = Vec::new();
    for name in VERSIONS.iter().chain(&VARIANTS).chain(compiled) {
        let built =
            if FROM_SOURCE.contains(name) { pythons::build_from_source(name) } else { Ok(()) };
        let python = built.and_then(|()| pythons::get(name));
        match python.and_then(|python| Ok((python.print("sys.version.split()[0]")?, python))) {
            Ok((version, python)) => {
                println!("{name:32}{version:10}{}", python.executable.display())
            }
            Err(error) => {
                println!("{name:32}{error:#}");
                missing.push(*name);
            }
        }
    }
    ensure!(missing.is_empty(), "missing: {}", missing.join(", "));
    Ok(())
}
