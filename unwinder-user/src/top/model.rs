//! What the view shows, and what each key does to it.

use std::time::Duration;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::history::History;
use super::table::{Sort, Tab, Table};
use super::tally::{Owner, Subject, Tally};
use crate::formats::spelling::{printable, summary_of};
use crate::profile::{Header, Mode, Profile, Text, View};

const PAGE: isize = 20;

/// What a key asks of the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Quit,
    Save,
}

#[derive(Default)]
pub struct Model {
    pub view: View,
    /// Shown until the next key.
    pub notice: Option<String>,
    title: String,
    pub(super) tab: Tab,
    pub(super) sort: Sort,
    pub(super) filter: String,
    pub(super) is_typing: bool,
    pub(super) selected: usize,
    pub(super) table: Table,
    /// While paused, what has come meanwhile.
    pub(super) unshown: Option<History>,
    focus: Option<Owner>,
    history: History,
    latest: Profile,
    /// Those of the last interval that came, shown or not.
    notes: Vec<(Text, Text)>,
    all: Tally,
    recent: Tally,
}

impl Model {
    pub fn new(title: String, mode: Mode, view: View, tab: Tab) -> Self {
        let mut model = Self { title, view, tab, ..Self::default() };
        model.latest.header.mode = mode;
        model.arrange();
        model
    }

    /// Takes in the next interval.
    pub fn add(&mut self, profile: Profile) {
        self.notes = profile.notes.clone();
        if let Some(unshown) = &mut self.unshown {
            return unshown.add(profile);
        }
        self.all.add(&profile, self.view, self.focus);
        self.history.add(profile.clone());
        self.latest = profile;
        self.count_latest();
    }

    /// Everything since the start or the last reset, whatever is shown of it.
    pub fn seen(&self) -> Profile {
        let parts = self.history.parts().chain(self.unshown.iter().flat_map(History::parts));
        let mut profile = Profile::merge(parts);
        (profile.header.title, profile.notes) = (self.title.clone(), self.notes.clone());
        profile
    }

    pub fn resume(&mut self) {
        let unshown = self.unshown.take().filter(|unshown| unshown.parts().next().is_some());
        if let Some(unshown) = unshown {
            self.add(Profile { notes: self.notes.clone(), ..Profile::merge(unshown.parts()) });
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.notice = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Request::Quit);
        }
        let tabs = Tab::ALL.len();
        match key.code {
            KeyCode::Char(character) if self.is_typing => self.filter.push(character),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('w') => return Some(Request::Save),
            KeyCode::Up | KeyCode::Char('k') => return self.select(-1),
            KeyCode::Down | KeyCode::Char('j') => return self.select(1),
            KeyCode::PageUp => return self.select(-PAGE),
            KeyCode::PageDown => return self.select(PAGE),
            KeyCode::Home => return self.select(isize::MIN),
            KeyCode::End => return self.select(isize::MAX),
            KeyCode::Char(digit @ '1'..='5') => self.tab = Tab::ALL[digit as usize - '1' as usize],
            KeyCode::Tab | KeyCode::Right => self.tab = Tab::ALL[(self.tab as usize + 1) % tabs],
            KeyCode::BackTab | KeyCode::Left => {
                self.tab = Tab::ALL[(self.tab as usize + tabs - 1) % tabs];
            }
            KeyCode::Char('s') => {
                self.sort = after(self.sort, &[Sort::Own, Sort::Total, Sort::Now, Sort::Name]);
            }
            KeyCode::Char('f') => {
                self.view = after(self.view, &[View::Mixed, View::Python, View::Native, View::All]);
                self.count_again();
            }
            KeyCode::Char('p' | ' ') if self.unshown.is_some() => self.resume(),
            KeyCode::Char('p' | ' ') => self.unshown = Some(History::default()),
            KeyCode::Char('r') => {
                let header = Header { duration: Duration::ZERO, ..self.latest.header.clone() };
                self.latest = Profile { header, ..Profile::default() };
                (self.history, self.unshown) = (History::default(), None);
                self.count_again();
            }
            KeyCode::Enter if self.tab.lists_owners() => {
                let Subject::Owner(owner) = self.table.rows.get(self.selected)?.subject else {
                    return None;
                };
                (self.focus, self.tab, self.filter) = (Some(owner), Tab::Functions, String::new());
                self.count_again();
            }
            KeyCode::Esc if self.is_typing || !self.filter.is_empty() => {
                (self.filter, self.is_typing) = (String::new(), false);
            }
            KeyCode::Esc if self.focus.take().is_some() => self.count_again(),
            _ => return None,
        }
        self.selected = 0;
        self.arrange();
        None
    }

    fn select(&mut self, step: isize) -> Option<Request> {
        let last = self.table.rows.len().saturating_sub(1);
        self.selected = self.selected.saturating_add_signed(step).min(last);
        None
    }

    fn count_again(&mut self) {
        self.all = Tally::default();
        self.history.parts().for_each(|part| self.all.add(part, self.view, self.focus));
        self.count_latest();
    }

    fn count_latest(&mut self) {
        self.recent = Tally::default();
        self.recent.add(&self.latest, self.view, self.focus);
        self.arrange();
    }

    fn arrange(&mut self) {
        let table = Table::new(self.tab, &self.all, &self.recent, self.latest.header.period);
        self.table = table.arranged(self.sort, &self.filter);
        self.select(0);
    }

    /// The lines above the table.
    pub(super) fn head(&self) -> Vec<String> {
        let Tally { samples, complete, lost, duration, .. } = self.all;
        let focus = match self.focus {
            Some(Owner { tid: Some(tid), .. }) => format!(", thread {tid}"),
            Some(Owner { pid, .. }) => format!(", process {pid}"),
            None => String::new(),
        };
        let summary = format!(
            "{:.0} s: {} | {} time, {} frames{focus}",
            duration.as_secs_f64(),
            summary_of(samples, complete, lost),
            self.latest.header.mode.name(),
            self.view.name(),
        );
        let notes = self.latest.notes.iter().map(|(label, value)| format!("{label}: {value}"));
        let lines = [self.title.clone(), summary].into_iter().chain(notes);
        lines.map(|line| printable(&line).into_owned()).collect()
    }

    /// The first rows, with nothing that steers a terminal.
    pub fn plain(&self, rows: usize) -> String {
        let head = self.head().into_iter().chain([self.table.heading(self.sort)]);
        let rows = self.table.rows.iter().take(rows).map(|row| self.table.text(row));
        head.chain(rows).map(|line| line + "\n").collect()
    }
}

fn after<T: Copy + PartialEq>(current: T, cycle: &[T]) -> T {
    cycle[cycle.iter().position(|it| *it == current).map_or(0, |at| (at + 1) % cycle.len())]
}

#[cfg(test)]
mod tests;
