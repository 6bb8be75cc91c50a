//! Lays the model out on the screen.

use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};

use super::model::Model;
use super::side_output::SideOutput;
use super::table::{Row, Tab};
use super::tally::Subject;
use crate::formats::spelling::printable;
use crate::profile::FrameKind;

const KEYS: &str = "q quit  s sort  / filter  f frames  p pause  r reset  w save";

pub fn draw(screen: &mut ratatui::Frame, model: &Model, output: &SideOutput) {
    let mut head: Vec<_> = model.head().into_iter().map(Line::from).collect();
    head[0].style = Style::new().bold();
    head.push(tabs(model, output.line_count()));
    let heights =
        [Constraint::Length(head.len() as u16), Constraint::Fill(1), Constraint::Length(2)];
    let [top, middle, bottom] = Layout::vertical(heights).areas(screen.area());
    screen.render_widget(Text::from(head), top);
    let height = usize::from(middle.height);
    let body = match model.tab {
        Tab::Output => output.last_lines(height).into_iter().map(Line::from).collect(),
        _ => rows(model, height.saturating_sub(1)),
    };
    screen.render_widget(Text::from(body), middle);
    screen.render_widget(Text::from(vec![detail(model), prompt(model)]), bottom);
}

fn tabs(model: &Model, output_lines: u64) -> Line<'static> {
    let tab = |tab: Tab| {
        let count = (tab == Tab::Output && output_lines > 0).then(|| format!("({output_lines}) "));
        let text = Span::from(format!(" {} {tab:?} {}", tab as u8 + 1, count.unwrap_or_default()));
        if tab == model.tab { text.reversed() } else { text }
    };
    let paused = model.unshown.as_ref().map(|_| " PAUSED ".yellow().reversed());
    Tab::ALL.map(tab).into_iter().chain(paused).collect()
}

fn rows(model: &Model, height: usize) -> Vec<Line<'static>> {
    let table = &model.table;
    let first = model.selected - model.selected % height.max(1);
    let shown = table.rows.iter().enumerate().skip(first).take(height).map(|(index, row)| {
        let line = Line::styled(table.text(row), Style::new().fg(colour(row)));
        if index == model.selected { line.reversed() } else { line }
    });
    [Line::from(table.heading(model.sort)).bold()].into_iter().chain(shown).collect()
}

fn colour(row: &Row) -> Color {
    let Subject::Code(frame) = &row.subject else { return Color::Reset };
    match frame.kind {
        FrameKind::Python => Color::Reset,
        FrameKind::Kernel => Color::Magenta,
        FrameKind::Incomplete => Color::Red,
        _ => Color::Cyan,
    }
}

/// The selected row's whole path, unless there is news.
fn detail(model: &Model) -> Line<'_> {
    if let Some(notice) = &model.notice {
        return Line::from(printable(notice)).yellow();
    }
    let row = model.table.rows.get(model.selected).filter(|_| model.tab != Tab::Output);
    let text = match row.map(|row| &row.subject) {
        Some(Subject::Code(frame)) => {
            frame.file.as_deref().or(frame.module.as_ref().map(|it| &*it.path)).unwrap_or_default()
        }
        Some(Subject::Owner(_)) => "Enter shows its functions alone, and Esc everyone's again",
        None => "",
    };
    Line::from(printable(text)).dim()
}

fn prompt(model: &Model) -> Line<'static> {
    match (model.is_typing, printable(&model.filter)) {
        (true, filter) => format!("Filter: {filter}_  (Enter keeps it, Esc clears it)").into(),
        (false, filter) if filter.is_empty() => KEYS.into(),
        (false, filter) => format!("{KEYS}  [{filter}]").into(),
    }
}
