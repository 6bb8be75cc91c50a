//! The benchmark's table and plot.

use std::collections::BTreeMap;

use super::tools::Tool;
use super::trial::{FIGURES, Figures, Trial};

pub type Results = BTreeMap<Trial, Vec<Figures>>;

const STEADY: usize = 0;
const WHOLE: usize = 2;
const SLOWDOWN: usize = 3;

/// The least, the median and the greatest.
fn spread(rounds: &[Figures], figure: usize) -> Option<[f64; 3]> {
    let mut values: Vec<_> = rounds.iter().filter_map(|round| round[figure]).collect();
    values.sort_by(f64::total_cmp);
    Some([*values.first()?, values[values.len() / 2], *values.last()?])
}

fn number(value: f64) -> String {
    format!("{value:.*}", usize::from(value.abs() < 100.5) + usize::from(value.abs() < 1.0))
}

pub fn table(results: &Results) -> String {
    let mut table = format!(
        "| workload | Hz | tool | {} | steady ratio | whole ratio |\n",
        FIGURES.join(" | ")
    );
    table += &format!("{}|\n", "|---".repeat(FIGURES.len() + 5));
    for (trial, rounds) in results {
        let cell = |figure| match spread(rounds, figure) {
            Some([least, median, most])
                if rounds.len() > 1 && [STEADY, SLOWDOWN].contains(&figure) =>
            {
                format!("{} ({} to {})", number(median), number(least), number(most))
            }
            found => found.map_or(String::new(), |[_, median, _]| number(median)),
        };
        let ours = results.get(&Trial { tool: Tool::Unwinder, ..*trial });
        let ratio = |figure| Some(number(spread(rounds, figure)?[1] / spread(ours?, figure)?[1]));
        let ratios = [STEADY, WHOLE].map(|figure| ratio(figure).unwrap_or_default());
        let cells: Vec<_> = (0..FIGURES.len()).map(cell).chain(ratios).collect();
        table += &format!(
            "| {} | {} | {} | {} |\n",
            trial.workload.name(),
            trial.rate,
            trial.tool.name(),
            cells.join(" | ")
        );
    }
    table
}

/// A dot for each median and a line for its spread, on a logarithmic axis.
pub fn plot(results: &Results) -> String {
    const DECADE: f64 = 120.0;
    const LEFT: f64 = 230.0;
    let x = |microseconds: f64| LEFT + DECADE * microseconds.max(1.0).log10();
    let rows: Vec<_> = results
        .iter()
        .filter_map(|(trial, rounds)| Some((trial, spread(rounds, STEADY)?)))
        .collect();
    let height = 60 + 24 * rows.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n<text x='{LEFT}' y='18'>CPU time for one sample, in µs</text>\n"
    );
    for tick in [1, 10, 100, 1000, 10_000] {
        let x = x(tick.into());
        svg += &format!(
            "<path d='M{x} 28V{}' stroke='#ddd'/><text x='{x}' y='{}' text-anchor='middle'>{tick}</text>\n",
            height - 24,
            height - 8
        );
    }
    for (row, (trial, [least, median, most])) in rows.iter().enumerate() {
        let (y, colour) =
            (44 + 24 * row, if trial.tool == Tool::Unwinder { "#d9480f" } else { "#495057" });
        svg += &format!(
            "<g fill='{colour}'><text x='{}' y='{}' text-anchor='end'>{}, {}</text><path d='M{:.0} {y}H{:.0}' stroke='{colour}'/>\
             <circle cx='{:.0}' cy='{y}' r='5'/><text x='{:.0}' y='{}'>{}</text></g>\n",
            LEFT - 12.0,
            y + 4,
            trial.tool.name(),
            trial.workload.name(),
            x(*least),
            x(*most),
            x(*median),
            x(*most) + 10.0,
            y + 4,
            number(*median),
        );
    }
    svg + "</svg>\n"
}
