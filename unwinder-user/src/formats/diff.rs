//! A difference as a table, as JSON and as a differential flame graph.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::spelling::{self, printable, thousands};
use super::svg;
use crate::profile::{Change, Diff, Header, Pair, Profile};

const ROWS: usize = 25;

pub fn table(pair: &Pair, diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    for ((label, header), side) in ["Before", "After"].iter().zip(&pair.headers).zip(&diff.sides) {
        let (title, samples) = (printable(&header.title), thousands(side.sample_count()));
        let time = seconds(header, side).map(|seconds| format!(", {seconds:.2} s"));
        writeln!(out, "{label:<7} {title}: {samples} samples{}", time.unwrap_or_default())?;
    }
    writeln!(out, "\n{:^25}   {:^25}", "Self", "Total")?;
    let columns = format!("{:>7} {:>7} {:>8} ", "before", "after", "change");
    writeln!(out, "{columns}   {columns}  Function")?;
    for function in diff.functions.iter().take(ROWS) {
        let (own, total) = (cells(&function.own), cells(&function.total));
        writeln!(out, "{own}   {total}  {}", spelling::frame(&function.frame))?;
    }
    writeln!(
        out,
        "\nShares are of each profile's own samples. ~ marks a change within sampling noise."
    )?;
    if diff.functions.iter().all(|function| function.is_noise()) {
        writeln!(out, "No function's share changed beyond noise.")?;
    }
    Ok(())
}

/// `  12.0%   30.5%    +18.5 `, with a `~` at the end for noise.
pub(super) fn cells(change: &Change) -> String {
    let [first, second] = change.shares().map(|share| 100.0 * share);
    let noise = if change.is_noise() { '~' } else { ' ' };
    format!("{first:>6.1}% {second:>6.1}% {:>+8.1}{noise}", second - first)
}

fn seconds(header: &Header, side: &Profile) -> Option<f64> {
    (!header.period.is_zero()).then(|| header.period.as_secs_f64() * side.sample_count() as f64)
}

pub fn json(pair: &Pair, diff: &Diff) -> Value {
    let [before, after] = [0, 1].map(|side| {
        let (header, side) = (&pair.headers[side], &diff.sides[side]);
        json!({"file": header.title, "samples": side.sample_count(), "seconds": seconds(header, side)})
    });
    let change = |change: &Change| {
        let [before, after] = change.shares();
        json!({
            "before": before,
            "after": after,
            "change": change.difference(),
            "samples": change.counts,
            "within_noise": change.is_noise(),
        })
    };
    let functions = diff.functions.iter().map(|function| {
        json!({
            "name": function.frame.name,
            "kind": function.frame.kind.name(),
            "file": function.frame.file,
            "module": function.frame.module.as_ref().map(|module| &module.path),
            "self": change(&function.own),
            "total": change(&function.total),
        })
    });
    json!({"before": before, "after": after, "functions": functions.collect::<Value>()})
}

/// The shape is that of the profile after. A frame's colour is the change of its function's share.
pub fn flame_graph(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let changes = diff.functions.iter().filter(|function| !function.total.is_noise());
    let changes: rustc_hash::FxHashMap<_, _> =
        changes.map(|function| (&function.frame, function.total.difference())).collect();
    let largest = changes.values().fold(0.0, |largest, change| change.abs().max(largest));
    let colour = |frame: &_| {
        let Some(change) = changes.get(frame) else { return svg::GREY };
        let pale = (205.0 - 115.0 * change.abs() / largest) as u8;
        match *change > 0.0 {
            true => svg::Color { r: 255, g: pale, b: pale },
            false => svg::Color { r: pale, g: pale + 20, b: 255 },
        }
    };
    let legend =
        "widths: after; red: the function's share grew, blue: it shrank, grey: within noise";
    svg::draw(&diff.sides[1], legend, colour, out)
}
