//! `unwinder top`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::crossterm::event::Event;
use rustc_hash::FxHashSet;

use crate::agent::values;
use crate::capture::{Capture, Options};
use crate::cli::failure::Failure;
use crate::cli::files::OutputFile;
use crate::cli::gil;
use crate::cli::launch::Caller;
use crate::cli::recording::{End, Recording};
use crate::cli::sampling::SamplingArgs;
use crate::cli::target::TargetArgs;
use crate::formats::{self, Format, spelling};
use crate::profile::{Profile, View, ViewOptions, label};
use crate::top::{Model, Request, Screen, SideOutput, Tab};

/// The longest that a key waits.
const TICK: Duration = Duration::from_millis(40);
/// The screen should not start empty for a whole interval.
const FIRST_REFRESH: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").required(true)))]
pub struct Args {
    #[command(flatten)]
    sampling: SamplingArgs,
    /// The time between refreshes
    #[arg(long, alias = "delay", value_name = "TIME", value_parser = values::span, default_value = "1s")]
    interval: Duration,
    /// Which frames to show first
    #[arg(long, value_name = "VIEW", default_value = "mixed")]
    frames: View,
    /// Which table to show first
    #[arg(long, value_name = "TABLE", default_value = "functions")]
    show: Tab,
    /// The rows of a plain table
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    rows: usize,
    /// Save what was seen here, on `w` and at the end. The ending picks the format, as for `record`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    pub fn run(self) -> ExitCode {
        crate::cli::print_warnings();
        let has_command = !self.target.command.is_empty();
        self.watch().unwrap_or_else(|it| Failure::report(&it, if has_command { 125 } else { 1 }))
    }

    fn watch(&self) -> Result<ExitCode> {
        let format = self.output.as_deref().map(|path| self.destination(path)).transpose()?;
        let has_screen = Screen::is_possible();
        let options = Options {
            sources: format.map_or(has_screen, |(_, format)| format.holds_source()),
            ..self.sampling.options(&self.target)
        };
        let mut model = Model::new(self.target.title(), options.mode, self.frames, self.show);
        let mut side = has_screen.then(SideOutput::start).transpose()?;
        let start = || Recording::start(&self.target, &options);
        let mut recording = match &side {
            Some(side) => side.inherited_by(start)??,
            None => start()?,
        };
        let intervals = &mut Intervals::default();
        let end = match &side {
            Some(side) => self.on_screen(&mut recording, intervals, &mut model, side),
            None => self.in_tables(&mut recording, intervals, &mut model),
        };
        side.iter_mut().for_each(SideOutput::release);
        recording.stop(*end.as_ref().unwrap_or(&End::TimeIsUp));
        model.resume();
        model.add(intervals.next(&mut recording.capture));
        let saved = self.output.as_ref().map(|_| self.save(&model));
        // The command's last words come before the table.
        let status = recording.finish();
        side.iter().for_each(SideOutput::flush);
        // The terminal may have hung up, and that should not hide the command's status.
        let printed = super::print(&model.plain(self.rows)).or_else(|error| match has_screen {
            true => Ok(false),
            false => Err(error),
        });
        if let Some(saved) = saved.transpose()? {
            let _ = writeln!(std::io::stderr(), "{saved}");
        }
        end.and(printed).and(status)
    }

    fn time_left(&self, start: Instant) -> Duration {
        self.sampling.clock.duration().saturating_sub(start.elapsed())
    }

    fn in_tables(
        &self,
        recording: &mut Recording,
        intervals: &mut Intervals,
        model: &mut Model,
    ) -> Result<End> {
        let start = Instant::now();
        loop {
            let end = recording.run_for(self.interval.min(self.time_left(start)))?;
            if end != End::TimeIsUp || self.time_left(start).is_zero() {
                return Ok(end);
            }
            model.add(intervals.next(&mut recording.capture));
            if !super::print(&(model.plain(self.rows) + "\n"))? {
                return Ok(end);
            }
        }
    }

    fn on_screen(
        &self,
        recording: &mut Recording,
        intervals: &mut Intervals,
        model: &mut Model,
        side: &SideOutput,
    ) -> Result<End> {
        let mut screen = Screen::enter().context("cannot take over the terminal")?;
        let (start, mut is_stale) = (Instant::now(), true);
        let mut refresh_at = self.interval.min(FIRST_REFRESH);
        loop {
            if std::mem::take(&mut is_stale) && !screen.draw(model, side) {
                return Ok(End::TimeIsUp);
            }
            let end = recording.run_for(TICK.min(self.time_left(start)))?;
            if end != End::TimeIsUp || self.time_left(start).is_zero() {
                // In raw mode the terminal sends no signals, so the command has had none.
                return Ok(if end == End::TargetExited { end } else { End::TimeIsUp });
            }
            if start.elapsed() >= refresh_at {
                model.add(intervals.next(&mut recording.capture));
                (refresh_at, is_stale) = (start.elapsed().saturating_add(self.interval), true);
            }
            while let Some(event) = screen.next_event() {
                is_stale = true;
                let Event::Key(key) = event else { continue };
                match model.press(key) {
                    Some(Request::Quit) => return Ok(End::TimeIsUp),
                    Some(Request::Save) => {
                        model.notice =
                            Some(self.save(model).unwrap_or_else(|it| format!("{it:#}")));
                    }
                    None => {}
                }
            }
        }
    }

    fn destination(&self, path: &Path) -> Result<(OutputFile, Format)> {
        let file = OutputFile::prepare(path, Caller::find(self.target.as_root).map(Caller::ids))?;
        let format = Format::of_name(file.name()).ok_or_else(|| {
            let endings: Vec<_> = Format::ENDINGS.iter().map(|(ending, _)| *ending).collect();
            let cause = format!("cannot tell a format from the name {}", path.display());
            Failure::new(1, cause, format!("end it in one of {}", endings.join(", ")))
        })?;
        Ok((file, format))
    }

    /// Returns the line that says so.
    fn save(&self, model: &Model) -> Result<String> {
        let by_time = || chrono::Local::now().format("top-%Y%m%d-%H%M%S.html").to_string().into();
        let (file, format) = self.destination(&self.output.clone().unwrap_or_else(by_time))?;
        let (profile, name) = (model.seen(), file.name().to_owned());
        file.write_with(|out| formats::write(&profile, format, &ViewOptions::of(model.view), out))?;
        Ok(format!("Wrote {name}: {}", spelling::summary(&profile)))
    }
}

/// The GIL's shares are of the whole recording, so its length and its processes are kept.
#[derive(Default)]
struct Intervals {
    outline: Profile,
    pids: FxHashSet<u32>,
}

impl Intervals {
    fn next(&mut self, capture: &mut Capture) -> Profile {
        let mut profile = capture.take_profile();
        let Some(shares) = capture.stats().gil else { return profile };
        self.outline.header.duration += profile.header.duration;
        let pythons =
            profile.threads.iter().filter(|it| it.process.labels.contains_key(label::PYTHON));
        self.outline.threads.extend(pythons.filter(|it| self.pids.insert(it.process.pid)).cloned());
        profile.notes = gil::notes(&shares, &self.outline);
        profile
    }
}
