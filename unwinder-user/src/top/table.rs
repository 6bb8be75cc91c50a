//! A tally as sorted rows of text, for the screen and for a pipe alike.

use std::cmp::Reverse;
use std::time::Duration;

use super::tally::{Count, Counts, Owner, Subject, Tally};
use crate::formats::spelling::{self, percent, printable};
use crate::profile::{Frame, FrameKind, base_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Tab {
    #[default]
    Functions,
    Lines,
    Threads,
    Processes,
    /// What the command has printed.
    #[value(skip)]
    Output,
}

impl Tab {
    pub const ALL: [Self; 5] =
        [Self::Functions, Self::Lines, Self::Threads, Self::Processes, Self::Output];

    fn counts(self, tally: &Tally) -> &Counts {
        match self {
            Self::Functions | Self::Output => &tally.functions,
            Self::Lines => &tally.lines,
            Self::Threads => &tally.threads,
            Self::Processes => &tally.processes,
        }
    }

    pub fn lists_owners(self) -> bool {
        matches!(self, Self::Threads | Self::Processes)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    Now,
    #[default]
    Own,
    Total,
    Name,
}

pub struct Row {
    pub subject: Subject,
    pub name: String,
    pub count: Count,
    /// Its own samples in the last interval.
    now: u64,
}

#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
    tab: Tab,
    /// What 100% is, in samples: in all, and in the last interval.
    whole: (u64, u64),
    period: Duration,
}

impl Table {
    pub fn new(tab: Tab, all: &Tally, recent: &Tally, period: Duration) -> Self {
        let row = |(subject, count): (&Subject, &Count)| Row {
            subject: subject.clone(),
            name: name(subject, count),
            count: count.clone(),
            now: tab.counts(recent).get(subject).map_or(0, |count| count.own),
        };
        let one_cpu = recent.duration.as_nanos().checked_div(period.as_nanos()).unwrap_or(0);
        let whole = match tab.lists_owners() {
            true => (all.samples, one_cpu as u64),
            false => (all.in_focus, recent.in_focus),
        };
        Self { rows: tab.counts(all).iter().map(row).collect(), tab, whole, period }
    }

    /// The filter also matches the folders of a file, which the row leaves out.
    pub fn arranged(mut self, sort: Sort, filter: &str) -> Self {
        let filter = filter.to_lowercase();
        let matches = |text: &str| text.to_lowercase().contains(&filter);
        self.rows.retain(|row| {
            filter.is_empty()
                || matches(&row.name)
                || matches!(&row.subject, Subject::Code(it) if it.file.as_deref().is_some_and(matches))
        });
        let weight = |row: &Row| match sort {
            Sort::Now => Reverse((row.now, row.count.own)),
            Sort::Own => Reverse((row.count.own, row.count.total)),
            Sort::Total => Reverse((row.count.total, row.count.own)),
            Sort::Name => Reverse((0, 0)),
        };
        self.rows.sort_unstable_by(|a, b| (weight(a), &a.name).cmp(&(weight(b), &b.name)));
        self
    }

    /// Marks the column by which the rows are sorted.
    pub fn heading(&self, sort: Sort) -> String {
        let title = |own, text: &str| format!("{}{text}", if own == sort { "*" } else { "" });
        let (now, own) = (title(Sort::Now, "Now"), title(Sort::Own, "Self"));
        let name = |text| title(Sort::Name, text);
        let share = title(if sort == Sort::Total { sort } else { Sort::Own }, "Share");
        let of_code =
            [now.clone(), own, title(Sort::Total, "Total"), "Self s".into(), "Total s".into()];
        match self.tab {
            Tab::Functions | Tab::Output => line(&of_code, &name("Function")),
            Tab::Lines => line(&of_code, &name("Line")),
            Tab::Threads => {
                line(&[now, share, "Time s".into(), "PID".into(), "TID".into()], &name("Thread"))
            }
            Tab::Processes => line(&[now, share, "Time s".into(), "PID".into()], &name("Process")),
        }
    }

    pub fn text(&self, row: &Row) -> String {
        let seconds = |samples: u64| format!("{:.2}", samples as f64 * self.period.as_secs_f64());
        let (Count { own, total, .. }, (whole, recent)) = (&row.count, self.whole);
        let cells = match row.subject {
            Subject::Code(_) => vec![
                percent(row.now, recent),
                percent(*own, whole),
                percent(*total, whole),
                seconds(*own),
                seconds(*total),
            ],
            Subject::Owner(Owner { pid, tid }) => {
                // A process can use more than one CPU.
                let now = format!("{:.0}%", 100.0 * crate::profile::share(row.now, recent));
                let ids = [pid].into_iter().chain(tid).map(|id| id.to_string());
                [now, percent(*own, whole), seconds(*own)].into_iter().chain(ids).collect()
            }
        };
        line(&cells, &row.name)
    }
}

fn line(cells: &[String], name: &str) -> String {
    cells.iter().map(|cell| format!("{cell:>7} ")).chain([format!(" {name}")]).collect()
}

fn name(subject: &Subject, count: &Count) -> String {
    match subject {
        Subject::Owner(_) => printable(&count.name).into_owned(),
        Subject::Code(frame) if frame.kind == FrameKind::Python => {
            let file = frame.file.as_deref().map(|path| short_path(path).into());
            spelling::frame(&Frame { file, ..frame.clone() })
        }
        Subject::Code(frame) => spelling::frame(frame),
    }
}

/// The file and its folder, which fit a screen and tell one `__init__.py` from another.
fn short_path(path: &str) -> &str {
    let folders = path.strip_suffix(base_name(path)).and_then(|it| it.strip_suffix('/'));
    folders.and_then(|folders| folders.rfind('/')).map_or(path, |at| &path[at + 1..])
}
