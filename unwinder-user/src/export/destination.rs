//! Where an exporter sends to, from its settings and the `OTEL_EXPORTER_OTLP_*` variables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::profile::View;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Both the OpenTelemetry Collector's gRPC hops and Pyroscope stop at 4 MiB.
const MAX_REQUEST: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Otlp,
    Pyroscope,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Otlp => "otlp",
            Self::Pyroscope => "pyroscope",
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Otlp => "/v1development/profiles",
            Self::Pyroscope => "/push.v1.PusherService/Push",
        }
    }
}

/// What the user set. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Settings {
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    pub gzip: Option<bool>,
    pub max_request: Option<usize>,
    pub frames: Option<View>,
    pub ca_file: Option<PathBuf>,
    pub client_cert_file: Option<PathBuf>,
    pub client_key_file: Option<PathBuf>,
}

pub struct Destination {
    pub protocol: Protocol,
    /// The URL without its credentials and query: fit for logs and for the store.
    pub name: String,
    pub(super) url: Uri,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    pub(super) gzip: bool,
    pub(super) max_request: usize,
    pub(super) frames: View,
    pub(super) ca_file: Option<PathBuf>,
    /// The certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    secrets: Vec<String>,
}

impl Destination {
    /// `None` if neither `settings` nor a `variable` gives a URL. Settings win over variables.
    pub fn resolve(
        protocol: Protocol,
        mut settings: Settings,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let mut path = protocol.path();
        if protocol == Protocol::Otlp {
            let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
            let whole_url = variable("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT");
            if settings.url.is_none() && whole_url.is_some() {
                path = "";
            }
            fill_from_variables(&mut settings, &|name| {
                let names = ["PROFILES_", ""].map(|it| format!("OTEL_EXPORTER_OTLP_{it}{name}"));
                names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
            })?;
        }
        let Some(url) = settings.url.take() else { return Ok(None) };
        let destination = Self::new(protocol, url.trim(), path, settings);
        destination.map(Some).with_context(|| format!("cannot export with {}", protocol.name()))
    }

    fn new(protocol: Protocol, url: &str, path: &str, settings: Settings) -> Result<Self> {
        // A URL can hold a password, so no error repeats it.
        let bad_url = || anyhow!("its URL must look like http://HOST:PORT or https://HOST/PATH");
        let url: Uri = url.parse().map_err(|_| bad_url())?;
        let scheme = url.scheme_str().filter(|it| ["http", "https"].contains(it));
        let (scheme, authority) = scheme.zip(url.authority()).ok_or_else(bad_url)?;
        let (credentials, host) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let has_port = host.len() > authority.host().len();
        ensure!(!authority.host().is_empty() && has_port == url.port().is_some(), bad_url());
        let name = match url.path().trim_end_matches('/') {
            _ if path.is_empty() => format!("{scheme}://{host}{}", url.path()),
            base => format!("{scheme}://{host}{}{path}", base.strip_suffix(path).unwrap_or(base)),
        };
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();

        let mut headers = HeaderMap::new();
        let mut secrets: Vec<String> =
            query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1.into())).collect();
        if !credentials.is_empty() {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            let [user, password] = [user, password].map(decode);
            let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
            headers.insert(AUTHORIZATION, format!("Basic {basic}").try_into()?);
            secrets.extend([basic, password]);
        }
        for (name, value) in &settings.headers {
            let name = HeaderName::try_from(name.trim())
                .map_err(|_| anyhow!("a header's name may hold only letters, digits and `-`"))?;
            let parsed = HeaderValue::try_from(value.trim())
                .map_err(|_| anyhow!("the value of the header {name} has a control character"))?;
            headers.insert(name, parsed);
            secrets.extend(value.split_whitespace().map(String::from));
        }
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        secrets.retain(|secret| secret.len() >= 4);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));

        let identity = match (settings.client_cert_file, settings.client_key_file) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => bail!("a client certificate and its key must be given together"),
        };
        Ok(Self {
            protocol,
            url: format!("{name}{query}").parse().map_err(|_| bad_url())?,
            name,
            headers,
            timeout: settings.timeout.filter(|it| !it.is_zero()).unwrap_or(TIMEOUT),
            gzip: settings.gzip.unwrap_or(true),
            max_request: settings.max_request.unwrap_or(MAX_REQUEST),
            frames: settings.frames.unwrap_or_default(),
            ca_file: settings.ca_file,
            identity,
            secrets,
        })
    }

    /// Makes a receiver's or a library's words fit for the log: they may repeat what was sent.
    pub(super) fn redact(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "[hidden]");
        let text = self.secrets.iter().fold(text.to_owned(), hide);
        let printable = text.chars().map(|it| if it.is_control() { ' ' } else { it });
        printable.take(300).collect::<String>().trim().into()
    }
}

/// `variable` gives the full name and the value of the variable that ends in its argument.
fn fill_from_variables(
    settings: &mut Settings,
    variable: &dyn Fn(&str) -> Option<(String, String)>,
) -> Result<()> {
    if settings.url.is_none() {
        let Some((_, url)) = variable("ENDPOINT") else { return Ok(()) };
        settings.url = Some(url);
        if let Some((name, value)) = variable("PROTOCOL").filter(|it| it.1 != "http/protobuf") {
            bail!(
                "{name} is `{value}`, but unwinder sends http/protobuf; give the receiver's HTTP \
                 address (usually port 4318) with --otlp, or unset the variables"
            );
        }
    }
    if let Some((name, list)) = variable("HEADERS") {
        for pair in list.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (key, value) = (pair.split_once('='))
                .with_context(|| format!("{name} must look like KEY=VALUE,KEY=VALUE"))?;
            if !settings.headers.keys().any(|set| set.eq_ignore_ascii_case(key.trim())) {
                settings.headers.insert(key.trim().into(), decode(value.trim()));
            }
        }
    }
    if let (None, Some((name, value))) = (settings.timeout, variable("TIMEOUT")) {
        let milliseconds: u32 = (value.trim().parse().ok())
            .with_context(|| format!("{name} is `{value}`, not a number of milliseconds"))?;
        settings.timeout = Some(Duration::from_millis(milliseconds.into()));
    }
    if let (None, Some((name, value))) = (settings.gzip, variable("COMPRESSION")) {
        settings.gzip = Some(match &*value.trim().to_ascii_lowercase() {
            "gzip" => true,
            "none" => false,
            _ => bail!("{name} is `{value}`; use `gzip` or `none`"),
        });
    }
    for (file, name) in [
        (&mut settings.ca_file, "CERTIFICATE"),
        (&mut settings.client_cert_file, "CLIENT_CERTIFICATE"),
        (&mut settings.client_key_file, "CLIENT_KEY"),
    ] {
        *file = file.take().or_else(|| variable(name).map(|(_, path)| path.into()));
    }
    Ok(())
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Variables are named without their `OTEL_EXPORTER_OTLP_`. Nothing is sent.
    fn otlp(url: Option<&str>, variables: &[(&str, &str)]) -> Result<Option<Destination>> {
        let settings = Settings { url: url.map(String::from), ..Settings::default() };
        Destination::resolve(Protocol::Otlp, settings, &|name| {
            let name = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    fn url(url: Option<&str>, variables: &[(&str, &str)]) -> String {
        otlp(url, variables).unwrap().unwrap().url.to_string()
    }

    fn error(url: Option<&str>, variables: &[(&str, &str)]) -> String {
        format!("{:#}", otlp(url, variables).err().unwrap())
    }

    #[test]
    fn without_a_url_nothing_is_exported() {
        assert!(otlp(None, &[("ENDPOINT", " "), ("TIMEOUT", "soon")]).unwrap().is_none());
    }

    #[test]
    fn a_base_url_gets_the_path_once() {
        let whole = "http://a.test:4318/v1development/profiles";
        assert_eq!(url(Some("http://a.test:4318/"), &[]), whole);
        assert_eq!(url(Some(whole), &[]), whole);
        assert_eq!(url(None, &[("ENDPOINT", "http://a.test:4318")]), whole);
        assert_eq!(url(Some("http://a.test:4318"), &[("PROFILES_ENDPOINT", "http://b")]), whole);
    }

    #[test]
    fn the_variables_for_profiles_win_and_their_url_is_used_as_it_stands() {
        let variables = [
            ("ENDPOINT", "http://a.test"),
            ("PROFILES_ENDPOINT", "https://b.test/in"),
            ("HEADERS", "wrong=1"),
            ("PROFILES_HEADERS", "authorization=Bearer%20abcd, x-team = blue"),
            ("TIMEOUT", "1500"),
            ("COMPRESSION", "none"),
            ("CERTIFICATE", "/ca.pem"),
        ];
        let destination = otlp(None, &variables).unwrap().unwrap();
        assert_eq!(destination.url, "https://b.test/in");
        assert_eq!(destination.headers.len(), 2);
        assert_eq!(destination.headers["authorization"], "Bearer abcd");
        assert_eq!(destination.headers["x-team"], "blue");
        assert_eq!((destination.timeout, destination.gzip), (Duration::from_millis(1500), false));
        assert_eq!(destination.ca_file, Some("/ca.pem".into()));
    }

    #[test]
    fn credentials_in_a_url_become_a_header_and_are_never_shown() {
        let url = "https://me:hunter%32@a.test/otlp?key=sesame";
        let destination = otlp(Some(url), &[]).unwrap().unwrap();
        assert_eq!(destination.name, "https://a.test/otlp/v1development/profiles");
        assert_eq!(destination.url, "https://a.test/otlp/v1development/profiles?key=sesame");
        assert_eq!(destination.headers["authorization"], "Basic bWU6aHVudGVyMg==");
        let echo = destination.redact("no: bWU6aHVudGVyMg== hunter2\nsesame");
        assert_eq!(echo, "no: [hidden] [hidden] [hidden]");
    }

    #[test]
    fn bad_settings_are_named_without_their_secrets() {
        for url in ["a.test:4318", "grpc://me:hunter2@a.test", "http://a.test:99999", "http://"] {
            let error = error(Some(url), &[]);
            assert!(error.contains("http://HOST:PORT") && !error.contains("hunter2"), "{error}");
        }
        let good = Some("http://a.test");
        let headers = error(good, &[("HEADERS", "hunter2")]);
        assert!(headers.contains("OTLP_HEADERS") && !headers.contains("hunter2"), "{headers}");
        assert!(error(good, &[("TIMEOUT", "5s")]).contains("milliseconds"));
        assert!(error(good, &[("CLIENT_KEY", "/key.pem")]).contains("together"));
        assert!(error(None, &[("ENDPOINT", "http://a"), ("PROTOCOL", "grpc")]).contains("4318"));
    }
}
