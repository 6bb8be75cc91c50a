//! The interactive page: one file with its script, its style and its data, which needs no network.

mod facts;
mod tables;

use std::io::{self, Write};

use serde::Serialize;

use super::spelling;
use crate::profile::{Pair, Profile, ViewOptions};
use facts::Fact;
use tables::Tables;

const MARKUP: &str = include_str!("page/body.html");
const STYLE: &str = include_str!("page/style.css");
/// Each module comes after those that it imports.
const MODULES: [&str; 12] = [
    include_str!("page/dom.js"),
    include_str!("page/data.js"),
    include_str!("page/state.js"),
    include_str!("page/figures.js"),
    include_str!("page/weights.js"),
    include_str!("page/cells.js"),
    include_str!("page/colours.js"),
    include_str!("page/flame.js"),
    include_str!("page/timeline.js"),
    include_str!("page/table.js"),
    include_str!("page/details.js"),
    include_str!("page/main.js"),
];
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    Single,
    /// One graph, coloured by the change from the first profile to the second.
    Diff,
    SideBySide,
}

/// `Page` in page/data.js describes the same.
#[derive(Serialize)]
struct Page<'a> {
    layout: Layout,
    title: &'a str,
    facts: Vec<Fact>,
    /// The name of each side, and the seconds that one of its samples stands for.
    sides: Vec<(&'a str, f64)>,
    view: &'a str,
    #[serde(flatten)]
    tables: Tables,
}

pub(super) fn write(
    profile: &Profile,
    options: &ViewOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let page = Page {
        layout: Layout::Single,
        title: &profile.header.title,
        facts: facts::of_recording(profile),
        sides: vec![("", profile.header.period.as_secs_f64())],
        view: options.frames.name(),
        tables: Tables::new(profile, options),
    };
    write_page(&page, out)
}

/// `notes` are further facts for the header.
pub fn write_pair(
    pair: &Pair,
    layout: Layout,
    notes: &[(&str, String)],
    options: &ViewOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let page = Page {
        layout,
        title: &pair.both.header.title,
        facts: facts::of_pair(pair, notes),
        sides: pair.headers.iter().map(|it| (&*it.title, it.period.as_secs_f64())).collect(),
        view: options.frames.name(),
        tables: Tables::new(&pair.both, options),
    };
    write_page(&page, out)
}

fn write_page(page: &Page, out: &mut dyn Write) -> io::Result<()> {
    // With no `<`, nothing that a target wrote can end the element that holds it.
    let data = serde_json::to_string(page)?.replace('<', "\\u003c");
    let title = spelling::printable(page.title).replace('&', "&amp;").replace('<', "&lt;");
    write!(
        out,
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n\
         <title>{title} · unwinder</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n{MARKUP}\
         <script id=\"data\" type=\"application/json\">{data}</script>\n<script type=\"module\">\n"
    )?;
    MODULES.iter().try_for_each(|module| out.write_all(without_imports(module).as_bytes()))?;
    writeln!(out, "</script>\n</body>\n</html>")
}

/// The modules are joined into one, so their names must not clash.
fn without_imports(module: &str) -> &str {
    let last_import = module.rfind("\nimport ").map(|start| &module[start..]);
    last_import.and_then(|rest| rest.split_once(";\n")).map_or(module, |(_, rest)| rest)
}
