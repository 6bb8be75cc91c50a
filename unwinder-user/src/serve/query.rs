//! A request's query string.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;

use super::api::Refusal;
use crate::agent::values;
use crate::profile::{View, ViewOptions};
use crate::store::{Filter, Selection, parse_mode};

/// The server may run inside the agent, which a week of stacks must not push out of memory.
const MAX_STACKS: usize = 100_000;

/// Each parameter is removed as it is read, so that a misspelt one can be named.
pub struct Parameters(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let pairs = Query::try_from_uri(&parts.uri).map_err(|it| Refusal::bad(it.body_text()))?;
        Ok(Self(pairs.0))
    }
}

impl Parameters {
    fn all<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Refusal> {
        let given = self.0.extract_if(.., |(key, _)| key == name);
        let parsed: Result<_, _> = given.map(|(_, value)| parse(&value)).collect();
        parsed.map_err(|why| Refusal::bad(format!("{name}: {why}")))
    }

    pub fn one<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Refusal> {
        Ok(self.all(name, parse)?.pop())
    }

    pub fn selection(&mut self) -> Result<Selection, Refusal> {
        self.selection_from("", &Selection::default())
    }

    /// The parameters that start with `prefix`. All but the times default to `like`.
    pub fn selection_from(&mut self, prefix: &str, like: &Selection) -> Result<Selection, Refusal> {
        let since = self.one(&format!("{prefix}since"), values::moment)?;
        let until = self.one(&format!("{prefix}until"), values::moment)?;
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            return Err(Refusal::bad(format!("{prefix}since must be earlier than {prefix}until")));
        }
        let conditions = self.all(&format!("{prefix}where"), str::parse)?;
        let filter = if conditions.is_empty() { like.filter.clone() } else { Filter(conditions) };
        let mode = self.one("mode", parse_mode)?.or(like.mode);
        Ok(Selection { since, until, mode, filter, ..like.clone() })
    }

    /// What to read for a profile, and how to show it.
    pub fn profile(&mut self) -> Result<(Selection, ViewOptions), Refusal> {
        let view = self.view()?;
        let count = |text: &str| text.parse().map_err(|_| format!("`{text}` is not a count"));
        let max_stacks = Some(self.one("max_stacks", count)?.unwrap_or(MAX_STACKS));
        let needs_threads = view.by_process || view.by_thread;
        Ok((Selection { needs_threads, max_stacks, ..self.selection()? }, view))
    }

    fn view(&mut self) -> Result<ViewOptions, Refusal> {
        let mut view =
            ViewOptions::of(self.one("frames", values::choice::<View>)?.unwrap_or_default());
        for key in self.all("by", |keys| Ok(keys.to_owned()))?.iter().flat_map(|it| it.split(',')) {
            match key {
                "process" => view.by_process = true,
                "thread" => view.by_thread = true,
                _ => return Err(Refusal::bad(format!("by: `{key}` is not process or thread"))),
            }
        }
        let truth = |text: &str| text.parse().map_err(|_| "use true or false".to_owned());
        view.lines = self.one("lines", truth)?.unwrap_or(true);
        Ok(view)
    }

    pub fn finish(self) -> Result<(), Refusal> {
        let unknown = self.0.first().map(|(name, _)| format!("unknown parameter `{name}`"));
        unknown.map(Refusal::bad).map_or(Ok(()), Err)
    }
}
