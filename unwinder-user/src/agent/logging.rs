//! Structured logs on standard error: one event a line, as logfmt or JSON.

use std::io::Write;
use std::time::SystemTime;

use log::LevelFilter;
use log::kv::{self, Key, VisitSource};
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

pub fn start(format: Format, level: Level) {
    let level = match level {
        Level::Error => LevelFilter::Error,
        Level::Warn => LevelFilter::Warn,
        Level::Info => LevelFilter::Info,
        Level::Debug => LevelFilter::Debug,
    };
    let mut logger = env_logger::Builder::new();
    // Libraries stay silent: the HTTP client would log what it sends, secrets included.
    logger.filter_level(LevelFilter::Off).filter_module(env!("CARGO_CRATE_NAME"), level);
    logger.format(move |out, record| writeln!(out, "{}", line(format, SystemTime::now(), record)));
    logger.init();
}

fn line(format: Format, time: SystemTime, record: &log::Record) -> String {
    let mut fields = Fields(vec![
        ("time".into(), humantime::format_rfc3339_millis(time).to_string().into()),
        ("level".into(), record.level().as_str().to_lowercase().into()),
        ("message".into(), record.args().to_string().into()),
    ]);
    record.key_values().visit(&mut fields).expect("adding to a vector cannot fail");
    let is_bare = |text: &str| {
        !text.is_empty() && text.chars().all(|it| it.is_ascii_graphic() && !"\"=\\".contains(it))
    };
    let fields = fields.0.iter().map(|(key, value)| match (format, value) {
        (Format::Json, _) => format!("\"{key}\":{value}"),
        (Format::Text, Value::String(text)) if is_bare(text) => format!("{key}={text}"),
        (Format::Text, _) => format!("{key}={value}"),
    });
    let fields: Vec<_> = fields.collect();
    match format {
        Format::Json => format!("{{{}}}", fields.join(",")),
        Format::Text => fields.join(" "),
    }
}

struct Fields(Vec<(String, Value)>);

impl<'a> VisitSource<'a> for Fields {
    fn visit_pair(&mut self, key: Key<'a>, value: kv::Value<'a>) -> Result<(), kv::Error> {
        let value = value.to_i64().map_or_else(|| value.to_string().into(), Value::from);
        self.0.push((key.to_string(), value));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_whatever_its_fields_hold() {
        let fields = [("count", kv::Value::from(3)), ("error", kv::Value::from("a \"b\"\nc"))];
        let record = log::Record::builder().args(format_args!("lost")).key_values(&fields).build();
        assert_eq!(
            line(Format::Text, SystemTime::UNIX_EPOCH, &record),
            r#"time=1970-01-01T00:00:00.000Z level=info message=lost count=3 error="a \"b\"\nc""#
        );
        let json: Value = line(Format::Json, SystemTime::UNIX_EPOCH, &record).parse().unwrap();
        assert_eq!((&json["count"], &json["error"]), (&3.into(), &"a \"b\"\nc".into()));
    }
}
