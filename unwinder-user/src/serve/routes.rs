//! Every path that the server answers.

use std::path::PathBuf;
use std::sync::Arc;

use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router, middleware};
use serde_json::json;

use super::api::{self, Refusal, Store};
use super::guard::{self, Token};
use crate::agent::{Health, Metrics};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PAGE_POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "SAMEORIGIN"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub fn all(store: PathBuf, metrics: Arc<Metrics>, token: Option<Token>) -> Router {
    let checked = metrics.clone();
    Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("page/style.css")))
        .route("/app.js", asset(SCRIPT, include_str!("page/app.js")))
        .route("/chart.js", asset(SCRIPT, include_str!("page/chart.js")))
        .route("/state.js", asset(SCRIPT, include_str!("page/state.js")))
        .route("/api/v1/status", get(api::status))
        .route("/api/v1/labels", get(api::labels))
        .route("/api/v1/timeline", get(api::timeline))
        .route("/api/v1/profile", get(api::profile))
        .route("/api/v1/diff", get(api::diff))
        .route("/healthz", get(async move || health(&checked)))
        .route(
            "/metrics",
            get(async move || ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.render())),
        )
        .fallback(async || {
            Refusal(StatusCode::NOT_FOUND, "no such path; the API is under /api/v1/".into())
        })
        .with_state(Store::new(store))
        .layer(middleware::from_fn_with_state(token, guard::check))
        .layer(middleware::map_response(async |mut response: Response| {
            for (name, value) in HEADERS {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            response
        }))
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Store> {
    let headers =
        [(header::CONTENT_TYPE, content_type), (header::CONTENT_SECURITY_POLICY, PAGE_POLICY)];
    get(async move || (headers, text))
}

fn health(metrics: &Metrics) -> Response {
    match metrics.health() {
        Health::Ok => Json(json!({ "status": "ok" })).into_response(),
        Health::Degraded(why) => {
            Json(json!({ "status": "degraded", "reason": why })).into_response()
        }
        Health::Stalled => {
            (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "stalled" }))).into_response()
        }
    }
}
