//! Picks threads by their labels.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use crate::profile::Thread;

/// Keys that a filter knows beside those of [`crate::profile::label`] and the user's own.
pub mod key {
    pub const HOST: &str = "host";
    pub const PID: &str = "pid";
    pub const PROCESS: &str = "process";
    pub const THREAD: &str = "thread";

    /// Whether the key is lost when an hour is summed up.
    pub fn needs_threads(key: &str) -> bool {
        [PID, THREAD].contains(&key)
    }
}

/// The value of `key` for a thread; empty if it has none.
pub fn value_of<'a>(thread: &'a Thread, key: &str) -> Cow<'a, str> {
    let process = &thread.process;
    match key {
        key::PID | key::THREAD if process.pid == 0 && thread.tid == 0 => "".into(),
        key::PID => process.pid.to_string().into(),
        key::PROCESS => (*process.name).into(),
        key::THREAD => (*thread.name).into(),
        _ => process.labels.get(key).map_or("", |value| value).into(),
    }
}

/// `KEY=VALUE` or `KEY!=VALUE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub key: String,
    pub value: String,
    pub is_negated: bool,
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').unwrap_or_default();
        let (key, is_negated) = key.strip_suffix('!').map_or((key, false), |key| (key, true));
        if key.trim().is_empty() {
            return Err(format!("`{text}` is not KEY=VALUE or KEY!=VALUE, such as service=api"));
        }
        Ok(Self { key: key.trim().into(), value: value.trim().into(), is_negated })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}={}", self.key, if self.is_negated { "!" } else { "" }, self.value)
    }
}

/// All conditions must hold, except that several `=` for one key are alternatives.
#[derive(Clone, Debug, Default)]
pub struct Filter(pub Vec<Condition>);

impl Filter {
    pub fn needs_threads(&self) -> bool {
        self.0.iter().any(|condition| key::needs_threads(&condition.key))
    }

    pub fn accepts(&self, thread: &Thread) -> bool {
        self.0.iter().all(|condition| {
            let value = value_of(thread, &condition.key);
            if condition.is_negated {
                return value != condition.value;
            }
            self.0.iter().any(|it| !it.is_negated && it.key == condition.key && it.value == value)
        })
    }
}
