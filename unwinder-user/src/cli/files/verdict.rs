//! Where `diff` and `compare` send their result.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::output_file::{OutputFile, Owner};

#[derive(clap::Args)]
pub struct VerdictArgs {
    /// Where to write; may be repeated. .html and .svg are flame graphs, .json is JSON and .txt is
    /// the table
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// JSON in place of the table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Table,
    Json,
    Html,
    Svg,
}

pub struct Verdict(Vec<(OutputFile, Form)>);

impl VerdictArgs {
    /// The table or the JSON goes to standard output, unless a file takes it.
    pub fn prepare(&self, owner: Owner) -> Result<Verdict> {
        let figures = if self.json { Form::Json } else { Form::Table };
        let mut files = Vec::new();
        for path in &self.outputs {
            let file = OutputFile::prepare(path, owner)?;
            let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
            let form = match ending.to_str() {
                Some("html") => Form::Html,
                Some("svg") => Form::Svg,
                Some("json") => Form::Json,
                _ if self.json || file.is_stream() || ending == "txt" => figures,
                _ => bail!(
                    "the ending of {} names no format; use .html, .svg, .json or .txt",
                    path.display()
                ),
            };
            files.push((file, form));
        }
        if files.iter().all(|&(_, form)| form != figures) {
            files.push((OutputFile::prepare(Path::new("-"), None)?, figures));
        }
        Ok(Verdict(files))
    }
}

impl Verdict {
    pub fn prints_json(&self) -> bool {
        self.0.iter().any(|(file, form)| file.is_stream() && *form == Form::Json)
    }

    pub fn write(self, render: impl Fn(Form, &mut dyn Write) -> io::Result<()>) -> Result<()> {
        for (file, form) in self.0 {
            let name = (!file.is_stream()).then(|| file.name().to_owned());
            file.write_with(|out| render(form, out))?;
            if let Some(name) = name {
                eprintln!("Wrote {name}");
            }
        }
        Ok(())
    }
}
