//! `unwinder diff`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::input;
use super::verdict::{Form, VerdictArgs};
use crate::formats::diff;
use crate::formats::html::{self, Layout};
use crate::profile::{Diff, Pair, Profile, View, ViewOptions};

#[derive(clap::Args)]
pub struct Args {
    /// A profile in any format that `report` reads
    before: PathBuf,
    /// The profile to hold against it
    after: PathBuf,
    #[command(flatten)]
    verdict: VerdictArgs,
    /// Which frames to compare
    #[arg(long, value_name = "VIEW", default_value = "mixed")]
    frames: View,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let verdict = self.verdict.prepare(super::owner(false))?;
        let pair = Pair::new(load(&self.before)?, load(&self.after)?);
        let [before, after] = &pair.headers;
        if before.mode != after.mode {
            let (before, after) = (before.mode.name(), after.mode.name());
            eprintln!(
                "warning: the first profile counts {before} time, and the second {after} time"
            );
        }
        let options = ViewOptions::of(self.frames);
        let changes = Diff::new(&pair, &options);
        verdict.write(|form, out| match form {
            Form::Table => diff::table(&pair, &changes, out),
            Form::Json => writeln!(out, "{:#}", diff::json(&pair, &changes)),
            Form::Html => html::write_pair(&pair, Layout::Diff, &[], &options, out),
            Form::Svg => diff::flame_graph(&changes, out),
        })
    }
}

fn load(path: &Path) -> Result<Profile> {
    let mut profile = input::load(path)?.profile;
    profile.header.title = input::name(path);
    ensure!(profile.sample_count() > 0, "{} holds no samples to compare", profile.header.title);
    Ok(profile)
}
