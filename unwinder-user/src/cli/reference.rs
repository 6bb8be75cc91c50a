//! `unwinder completions` and `unwinder manual`: the command line, described to shells and to man.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap_complete::Shell;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the script that completes unwinder's arguments in a shell
    #[command(after_help = "\
Examples:
  unwinder completions bash > ~/.local/share/bash-completion/completions/unwinder
  unwinder completions fish > ~/.config/fish/completions/unwinder.fish")]
    Completions { shell: Shell },
    /// Write a man page for each command
    #[command(after_help = "\
Examples:
  unwinder manual ~/.local/share/man/man1")]
    Manual { folder: PathBuf },
}

impl Command {
    pub fn run(self, program: clap::Command) -> Result<ExitCode> {
        let mut program = program.disable_help_subcommand(true);
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut program, "unwinder", &mut script);
                super::live::print(&String::from_utf8(script)?)?;
            }
            Self::Manual { folder } => {
                program.build();
                let mut commands = program.get_subcommands().chain([&program]);
                fs::create_dir_all(&folder)
                    .and_then(|()| commands.try_for_each(|command| write_page(command, &folder)))
                    .with_context(|| format!("cannot write to {}", folder.display()))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn write_page(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let page = clap_mangen::Man::new(command.clone())
        .source(concat!("unwinder ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    let text =
        String::from_utf8_lossy(&text).replace(".SH EXTRA\nExamples:\n", ".SH EXAMPLES\n.nf\n");
    fs::write(folder.join(page.get_filename()), text)
}
