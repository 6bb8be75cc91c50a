//! The JSON API and the downloads.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::query::Parameters;
use crate::agent::values;
use crate::formats::html::{self, Layout};
use crate::formats::{self, Format};
use crate::profile::{Diff, Pair, Profile, label};
use crate::store::{self, Reader, Selection};

/// Bounds the memory and CPU that queries take from the host.
const QUERIES_AT_ONCE: usize = 2;

pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    fn failed(why: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        Self::failed(format!("cannot read the store: {error}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

#[derive(Clone)]
pub struct Store {
    folder: Arc<PathBuf>,
    turns: Arc<Semaphore>,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder: folder.into(), turns: Semaphore::new(QUERIES_AT_ONCE).into() }
    }

    /// Runs `query` off the server's thread, so that health checks are answered meanwhile.
    async fn read<T: Send + 'static>(
        self,
        query: impl FnOnce(&Reader) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.turns.acquire_owned().await.map_err(Refusal::failed)?;
        let answer = tokio::task::spawn_blocking(move || {
            let answer = query(&Reader::open(&self.folder)?);
            crate::agent::release_free_memory();
            drop(turn);
            answer
        });
        answer.await.map_err(Refusal::failed)?
    }
}

type Answer<T = Json<Value>> = Result<T, Refusal>;

pub async fn status(State(store): State<Store>, parameters: Parameters) -> Answer {
    parameters.finish()?;
    let extent = store.read(|reader| Ok(reader.extent()?)).await?;
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "oldest": extent.as_ref().map(|extent| spell(extent.start)),
        "newest": extent.map(|extent| spell(extent.end)),
    })))
}

pub async fn labels(State(store): State<Store>, mut parameters: Parameters) -> Answer {
    let selection = parameters.selection()?;
    parameters.finish()?;
    let labels = store.read(move |reader| Ok(reader.labels(&selection)?)).await?;
    Ok(Json(json!({ "labels": labels })))
}

pub async fn timeline(State(store): State<Store>, mut parameters: Parameters) -> Answer {
    let selection = parameters.selection()?;
    let by = parameters.one("by", |key| Ok(key.to_owned()))?.unwrap_or(label::SERVICE.into());
    parameters.finish()?;
    let timeline = store.read(move |reader| Ok(reader.timeline(&selection, &by)?)).await?;
    let rounded =
        |seconds: &[f64]| Vec::from_iter(seconds.iter().map(|it| (it * 1e4).round() / 1e4));
    let series = timeline.series.iter();
    let series = series.map(|it| json!({ "value": it.value, "seconds": rounded(&it.seconds) }));
    Ok(Json(json!({
        "mode": timeline.mode.name(),
        "start": spell(timeline.start),
        "step_seconds": timeline.step.as_secs(),
        "recorded_seconds": rounded(&timeline.recorded),
        "series": Vec::from_iter(series),
    })))
}

pub async fn profile(State(store): State<Store>, mut parameters: Parameters) -> Answer<Response> {
    let (selection, view) = parameters.profile()?;
    let format = parameters.one("format", values::choice)?.unwrap_or(Format::Pprof);
    parameters.finish()?;
    let bytes = store.read(move |reader| {
        let mut bytes = Vec::new();
        formats::write(&sampled(reader, &selection, "that range")?, format, &view, &mut bytes)
            .map_err(Refusal::failed)?;
        Ok(bytes)
    });
    Ok(file(format, bytes.await?))
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiffFormat {
    Json,
    Html,
}

pub async fn diff(State(store): State<Store>, mut parameters: Parameters) -> Answer<Response> {
    let (after, view) = parameters.profile()?;
    let before = parameters.selection_from("before_", &after)?;
    let format = parameters.one("format", values::choice)?.unwrap_or(DiffFormat::Json);
    parameters.finish()?;
    let answer = store.read(move |reader| {
        let mut after = sampled(reader, &after, "that range")?;
        let before = Selection { mode: Some(after.header.mode), ..before };
        let mut before = sampled(reader, &before, "the range before")?;
        for header in [&mut before.header, &mut after.header] {
            let start = header.start.map(values::spell_moment).unwrap_or_default();
            header.title = format!("{} from {start}", header.title);
        }
        let pair = Pair::new(before, after);
        if let DiffFormat::Json = format {
            return Ok(Json(formats::diff::json(&pair, &Diff::new(&pair, &view))).into_response());
        }
        let mut page = Vec::new();
        html::write_pair(&pair, Layout::Diff, &[], &view, &mut page).map_err(Refusal::failed)?;
        Ok(file(Format::Html, page))
    });
    answer.await
}

fn sampled(reader: &Reader, selection: &Selection, what: &str) -> Answer<Profile> {
    let profile = reader.profile(selection)?.profile;
    let nothing = || Refusal(StatusCode::NOT_FOUND, format!("no sample in {what} matches"));
    (!profile.samples.is_empty()).then_some(profile).ok_or_else(nothing)
}

fn file(format: Format, bytes: Vec<u8>) -> Response {
    let ending = format.ending().unwrap_or(".txt");
    let (content_type, disposition) = match ending.rsplit('.').next() {
        Some("html") => ("text/html; charset=utf-8", "inline"),
        Some("svg") => ("image/svg+xml", "inline"),
        Some("json") => ("application/json", "attachment"),
        Some("txt" | "folded") => ("text/plain; charset=utf-8", "inline"),
        _ => ("application/octet-stream", "attachment"),
    };
    let disposition = format!("{disposition}; filename=\"profile{ending}\"");
    ([(CONTENT_TYPE, content_type), (CONTENT_DISPOSITION, &disposition)], bytes).into_response()
}

fn spell(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
