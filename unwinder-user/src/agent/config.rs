//! The agent's TOML file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::{logging, values};
use crate::export::Settings;
use crate::profile::{Mode, View};

/// Each setting is `None` until the file or a flag gives it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub store: Option<PathBuf>,
    #[serde(deserialize_with = "rate")]
    pub rate: Option<u32>,
    #[serde(deserialize_with = "mode")]
    pub mode: Option<Mode>,
    #[serde(rename = "async")]
    pub tasks: bool,
    #[serde(deserialize_with = "interval")]
    pub interval: Option<Duration>,
    #[serde(deserialize_with = "span")]
    pub retain: Option<Duration>,
    #[serde(deserialize_with = "store_size")]
    pub max_size: Option<u64>,
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    pub token_file: Option<PathBuf>,
    #[serde(deserialize_with = "choice")]
    pub log_format: Option<logging::Format>,
    #[serde(deserialize_with = "choice")]
    pub log_level: Option<logging::Level>,
    #[serde(deserialize_with = "labels")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "export")]
    pub otlp: Settings,
    #[serde(deserialize_with = "export")]
    pub pyroscope: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct Export {
    url: Option<String>,
    #[serde(deserialize_with = "headers")]
    headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "span")]
    timeout: Option<Duration>,
    gzip: Option<bool>,
    #[serde(deserialize_with = "size")]
    max_request_size: Option<u64>,
    #[serde(deserialize_with = "choice")]
    frames: Option<View>,
    ca_file: Option<PathBuf>,
    client_cert_file: Option<PathBuf>,
    client_key_file: Option<PathBuf>,
}

impl Config {
    pub fn read(file: &Path) -> Result<Self> {
        let name = file.display();
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.with_context(|| format!("{name} is not UTF-8 text; save it as UTF-8"))?;
        let mut config = Self::parse(&text).map_err(|error| anyhow!("{name}, {error}"))?;
        ensure!(config.store.as_deref() != Some(Path::new("")), "{name}: `store` is empty");
        // A service's working folder is not where its config file is.
        let Self { store, token_file, otlp, pyroscope, .. } = &mut config;
        let tls = [otlp, pyroscope]
            .map(|it| [&mut it.ca_file, &mut it.client_cert_file, &mut it.client_key_file]);
        for path in [store, token_file].into_iter().chain(tls.into_iter().flatten()).flatten() {
            *path = file.with_file_name("").join(&*path);
        }
        Ok(config)
    }

    /// The error gives the line's number but not its text, which may hold a secret.
    fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error: toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            let message = error.message().trim().replace("unknown field", "unknown key");
            match message.split_once("string \"").zip(message.rsplit_once('"')) {
                Some(((before, _), (_, after))) => format!("line {line}: {before}string{after}"),
                None => format!("line {line}: {message}"),
            }
        })
    }
}

/// Reads a string or a number as the command line would.
fn spelt<'de, D: Deserializer<'de>, T>(
    input: D,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let text = scalar(Value::deserialize(input)?);
    text.and_then(|text| parse(&text)).map(Some).map_err(D::Error::custom)
}

fn scalar(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(truth) => Ok(truth.to_string()),
        other => Err(format!("expected a string in quotes, not this {}", other.type_str())),
    }
}

macro_rules! spelt_as_on_the_command_line {
    ($($name:ident: $type:ty),*) => {$(
        fn $name<'de, D: Deserializer<'de>>(input: D) -> Result<Option<$type>, D::Error> {
            spelt(input, values::$name)
        }
    )*};
}

spelt_as_on_the_command_line!(
    rate: u32, mode: Mode, span: Duration, interval: Duration, size: u64, store_size: u64, address: SocketAddr
);

fn choice<'de, D: Deserializer<'de>, T: clap::ValueEnum>(input: D) -> Result<Option<T>, D::Error> {
    spelt(input, values::choice)
}

fn labels<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let label = |(key, value): (String, Value)| match value {
        // As a number, the version 1.10 would become 1.1.
        Value::Float(_) => Err(format!("put the value of the label `{key}` in quotes")),
        Value::Table(_) => Err(format!("put the key that starts with `{key}.` in quotes")),
        value => Ok((values::label_key(&key)?, scalar(value)?)),
    };
    let labels: Result<_, String> =
        toml::Table::deserialize(input)?.into_iter().map(label).collect();
    labels.map_err(D::Error::custom)
}

fn headers<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let headers = toml::Table::deserialize(input)?.into_iter();
    headers.map(|(name, value)| Ok((name, scalar(value).map_err(D::Error::custom)?))).collect()
}

fn export<'de, D: Deserializer<'de>>(input: D) -> Result<Settings, D::Error> {
    let export = Export::deserialize(input)?;
    Ok(Settings {
        url: export.url,
        headers: export.headers,
        timeout: export.timeout,
        gzip: export.gzip,
        max_request: export.max_request_size.map(|size| size as usize),
        frames: export.frames,
        ca_file: export.ca_file,
        client_cert_file: export.client_cert_file,
        client_key_file: export.client_key_file,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Config::parse(text).err().expect("the text is refused")
    }

    #[test]
    fn every_setting_of_the_example_is_understood() {
        let example = std::fs::read_to_string(unwinder_testkit::checkout("deploy/agent.toml"));
        let uncommented = example.unwrap().replace("\n# ", "\n## ").replace("\n#", "\n");
        let config = Config::parse(&uncommented).unwrap();
        assert_eq!(config.interval, Some(Duration::from_secs(10)));
        assert_eq!(config.max_size, Some(2_000_000_000));
        assert_eq!(config.listen.unwrap().to_string(), "127.0.0.1:7070");
        assert_eq!(config.labels["region"], "eu-west");
        assert_eq!(config.otlp.frames, Some(View::Mixed));
        assert_eq!(config.pyroscope.headers["X-Scope-OrgID"], "tenant");
    }

    #[test]
    fn a_file_saved_on_windows_with_plain_numbers_is_read() {
        let config = Config::parse("\u{feff}interval = 5\r\nlisten = 7070\r\n").unwrap();
        assert_eq!(config.interval, Some(Duration::from_secs(5)));
        assert_eq!(config.listen.unwrap().port(), 7070);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        assert!(error("rate = 9\nretian = '1d'").starts_with("line 2: unknown key `retian`"));
        assert!(error("[otlp]\n\nulr = 'x'").starts_with("line 3: unknown key `ulr`"));
        assert!(error("\nretain = '1 fortnight'").starts_with("line 2: `1 fortnight` is not"));
        assert!(error("log_format = 'xml'").contains("text, json"));
        assert!(error("[labels]\nversion = 1.10").contains("`version` in quotes"));
    }

    #[test]
    fn no_error_repeats_a_secret() {
        for text in [
            "[otlp]\nheaders = 'Authorization: hunter2'",
            "[otlp.headers]\nAuthorization = Bearer hunter2",
            "otlp = 'https://me:hunter2@host'",
            "[otlp]\nheader = { Authorization = 'hunter2' }",
        ] {
            assert!(!error(text).contains("hunter2"), "{}", error(text));
        }
    }
}
