//! Who may ask: anyone with the token or, without one, only those who name this machine.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::api::Refusal;

const SHORTEST_TOKEN: usize = 16;

#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            text.len() >= SHORTEST_TOKEN && text.bytes().all(|byte| byte.is_ascii_graphic()),
            "a token must be at least {SHORTEST_TOKEN} ASCII characters with no space; \
             `openssl rand -hex 16` makes one"
        );
        Ok(Self(text.into()))
    }

    /// A browser sends the token as the password of any user.
    fn is_in(&self, headers: &HeaderMap) -> bool {
        let offered = || {
            let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("basic") {
                let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
                return Some(pair.split_once(':')?.1.to_owned());
            }
            scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().to_owned())
        };
        offered().is_some_and(|offered| offered.as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}

pub async fn check(State(token): State<Option<Token>>, request: Request, next: Next) -> Response {
    match token {
        Some(token) if !token.is_in(request.headers()) && request.uri().path() != "/healthz" => {
            let why = "send the token as `Authorization: Bearer TOKEN`, or as the password";
            let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"unwinder\"")];
            (challenge, Refusal(StatusCode::UNAUTHORIZED, why.into())).into_response()
        }
        None if !names_loopback(request.headers()) => {
            let why = "use localhost as the host's name, or start the server with a token";
            Refusal(StatusCode::FORBIDDEN, why.into()).into_response()
        }
        _ => next.run(request).await,
    }
}

/// A web page can point its own name at 127.0.0.1, but cannot change the name that it sends.
fn names_loopback(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
        host.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}
