//! One HTTP request to a destination, and what its answer means.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, Request};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use super::{Destination, Protocol, otlp};

const LONGEST_ANSWER: u64 = 64 * 1024;

pub(super) enum Outcome {
    Accepted,
    /// The receiver or the way to it is at fault; the same request may succeed later.
    Later {
        why: String,
        wait: Option<Duration>,
    },
    TooLarge,
    /// The receiver will never take this data, or some of it.
    Rejected(String),
}

pub struct Client {
    agent: ureq::Agent,
    pub(super) destination: Destination,
}

impl Client {
    pub fn new(destination: Destination) -> Result<Self> {
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(destination.timeout))
            .http_status_as_error(false)
            // A redirect would carry the headers' secrets to another host.
            .max_redirects(0)
            .user_agent(concat!("unwinder/", env!("CARGO_PKG_VERSION")))
            .tls_config(
                tls(&destination).context(format!("cannot export to {}", destination.name))?,
            );
        Ok(Self { agent: config.build().into(), destination })
    }

    pub fn protocol(&self) -> Protocol {
        self.destination.protocol
    }

    pub(super) fn post(&self, body: &[u8]) -> Outcome {
        self.try_post(body).unwrap_or_else(|error| Outcome::Later {
            why: self.destination.redact(&error.to_string()),
            wait: None,
        })
    }

    fn try_post(&self, body: &[u8]) -> Result<Outcome> {
        let Destination { protocol, url, headers, gzip, .. } = &self.destination;
        let mut request = Request::post(url).body(body.to_vec())?;
        *request.headers_mut() = headers.clone();
        let content_type = match protocol {
            Protocol::Otlp => "application/x-protobuf",
            Protocol::Pyroscope => "application/proto",
        };
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if *gzip {
            request.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(body)?;
            *request.body_mut() = encoder.finish()?;
        }
        let (head, body) = self.agent.run(request)?.into_parts();
        let mut answer = Vec::new();
        // The status has settled the matter, even if the explanation is cut short.
        let _ = body.into_reader().take(LONGEST_ANSWER).read_to_end(&mut answer);
        let why = |words: &str| {
            let words = self.destination.redact(words);
            format!("HTTP {}{}{words}", head.status, if words.is_empty() { "" } else { ": " })
        };
        let words = String::from_utf8_lossy(&answer);
        Ok(match (head.status.as_u16(), protocol) {
            (200..300, Protocol::Otlp) => otlp::rejection(&answer)
                .map_or(Outcome::Accepted, |words| Outcome::Rejected(why(&words))),
            (200..300, _) => Outcome::Accepted,
            (413, _) => Outcome::TooLarge,
            // A wrong address or an expired token can be put right, so the data waits for that.
            (300..=399 | 401 | 403..=405 | 407 | 408 | 415 | 429 | 502..=504, _)
            | (500.., Protocol::Pyroscope) => {
                Outcome::Later { why: why(&words), wait: retry_after(&head.headers) }
            }
            _ => Outcome::Rejected(why(&words)),
        })
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}

fn tls(destination: &Destination) -> Result<TlsConfig> {
    let roots = match &destination.ca_file {
        Some(file) => certificates(file)?,
        None if destination.url.scheme_str() == Some("https") => {
            let system = rustls_native_certs::load_native_certs().certs;
            ensure!(
                !system.is_empty(),
                "this system has no CA certificates; install them, or set `ca_file`"
            );
            system.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        }
        None => Vec::new(),
    };
    let identity = destination.identity.as_ref().map(|(certificate, key)| {
        let parsed = PrivateKey::from_pem(&read(key)?).ok();
        let parsed =
            parsed.with_context(|| format!("{} holds no PEM private key", key.display()))?;
        anyhow::Ok(ClientCert::new_with_certs(&certificates(certificate)?, parsed))
    });
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is small")]
    let cryptography = Arc::new(rustls::crypto::ring::default_provider());
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(cryptography)
        .root_certs(RootCerts::new_with_certs(&roots))
        .client_cert(identity.transpose()?)
        .build())
}

fn certificates(file: &Path) -> Result<Vec<Certificate<'static>>> {
    let pem = read(file)?;
    let found = ureq::tls::parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let found: Vec<_> = found.collect();
    ensure!(!found.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(found)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}
