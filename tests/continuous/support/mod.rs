//! What these tests share.

mod agent;
mod program;
mod receiver;
mod service;
mod store;

use std::process::Command;

pub use agent::Agent;
pub use program::Program;
pub use receiver::Receiver;
pub use service::{Service, python};
pub use store::Store;

/// The binary, with none of the variables that could point it at a receiver or a proxy.
pub fn unwinder() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unwinder"));
    command.env_clear().env("TZ", "UTC");
    command
}

/// The exit status and the message of a command that must fail.
pub fn refusal(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success(), "{command:?} succeeded: {message}");
    (output.status.code().unwrap(), message)
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("no JSON: {}", self.text()))
    }
}

pub fn get(url: &str, headers: &[(&str, &str)]) -> Reply {
    let request = ureq::get(url).config().http_status_as_error(false).proxy(None).build();
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let (head, mut body) = request.call().unwrap().into_parts();
    Reply { status: head.status.as_u16(), headers: head.headers, body: body.read_to_vec().unwrap() }
}
