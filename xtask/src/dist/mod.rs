//! Builds the tarball, the .deb and the wheel from one binary, and tries each as a user would.

mod contents;
mod notices;
mod pack;
mod trial;

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use unwinder_testkit::checkout;
use unwinder_testkit::command::run;

use self::contents::Contents;
use crate::meter::{cargo, target_folder};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Package this unwinder [default: a static release build, made now]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where to put the packages [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Do not install each package and record with it, which takes root
    #[arg(long)]
    no_trial: bool,
    /// Also try `cargo install --git` on the last commit, which is another whole build
    #[arg(long, conflicts_with = "no_trial")]
    from_git: bool,
}

pub fn main(args: Args) -> Result<()> {
    let binary = args.binary.map_or_else(build_static, |given| Ok(given.canonicalize()?))?;
    let out = std::path::absolute(args.out.unwrap_or_else(|| target_folder().join("dist")))?;
    fs::create_dir_all(&out)?;
    let contents = Contents::of(binary)?;
    let tarball = pack::tarball(&contents, &out)?;
    let deb = pack::deb(&contents, &out)?;
    let wheel = pack::wheel(&contents, &out)?;
    for package in [&tarball, &deb, &wheel] {
        println!("{} ({:.1} MB)", package.display(), package.metadata()?.len() as f64 / 1e6);
    }
    if !args.no_trial {
        trial::tarball(&tarball)?;
        trial::deb(&deb)?;
        trial::wheel(&wheel)?;
    }
    if args.from_git {
        trial::cargo_install(&checkout(""))?;
    }
    Ok(())
}

fn build_static() -> Result<PathBuf> {
    // With a target named, the flag stays away from build scripts and macros.
    let target = format!("{ARCH}-unknown-linux-gnu");
    let mut build = cargo();
    build.args(["build", "--release", "--locked", "--package", "unwinder", "--target", &target]);
    run(build.env("RUSTFLAGS", "-Ctarget-feature=+crt-static"))?;
    Ok(target_folder().join(target).join("release/unwinder"))
}
