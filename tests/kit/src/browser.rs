//! Drives headless Chromium through its DevTools pipe. It opens no port, and fetches nothing itself.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::on_path;

/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
];

/// One tab, 1280 by 800. Once it has started, a failure panics.
pub struct Browser {
    process: Child,
    pipe: BufReader<UnixStream>,
    session: Value,
    last_call: u64,
    loaded: bool,
    /// Uncaught exceptions, and errors in the browser's log.
    pub errors: Vec<String>,
    /// Every address that a page has asked for.
    pub requests: Vec<String>,
    _home: TempDir,
}

impl Browser {
    /// Finds Chromium on PATH.
    pub fn start() -> Result<Self> {
        let other = || ["chromium-browser", "google-chrome"].iter().find_map(|it| on_path(it).ok());
        let program = on_path("chromium").or_else(|missing| other().ok_or(missing))?;
        let home = tempfile::tempdir()?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        // Chromium reads descriptor 3 and writes descriptor 4.
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$@" 3<&0 4>&0 </dev/null"#, "sh"]).arg(program).args(FLAGS);
        shell.arg(format!("--user-data-dir={}", home.path().display()));
        // SAFETY: geteuid takes nothing and cannot fail.
        if unsafe { libc::geteuid() } == 0 {
            shell.arg("--no-sandbox");
        }
        shell.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let process = shell.spawn()?;
        drop(shell);
        let (pipe, errors, requests) = (BufReader::new(ours), Vec::new(), Vec::new());
        let session = Value::Null;
        let mut browser = Self {
            process,
            pipe,
            session,
            last_call: 0,
            loaded: false,
            errors,
            requests,
            _home: home,
        };
        let tab = browser.try_call("Target.createTarget", json!({"url": "about:blank"}))?;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.try_call("Target.attachToTarget", attach)?["sessionId"].take();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.try_call(&format!("{domain}.enable"), json!({}))?;
        }
        let size = json!({"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.try_call("Emulation.setDeviceMetricsOverride", size)?;
        Ok(browser)
    }

    /// Loads a page afresh, even if only its fragment is new.
    pub fn open(&mut self, url: &str) {
        for url in ["about:blank", url] {
            self.loaded = false;
            let outcome = self.call("Page.navigate", json!({"url": url}));
            assert!(outcome["errorText"].is_null(), "cannot open {url}: {outcome}");
            while !self.loaded {
                self.receive().expect("the page never loaded");
            }
        }
    }

    /// The value of a JavaScript expression; of a promise, what it settles to.
    pub fn eval(&mut self, expression: &str) -> Value {
        let request =
            json!({"expression": expression, "awaitPromise": true, "returnByValue": true});
        let mut outcome = self.call("Runtime.evaluate", request);
        assert!(outcome["exceptionDetails"].is_null(), "{expression} threw {outcome}");
        outcome["result"]["value"].take()
    }

    /// Returns when a change of the document has made `condition` true.
    pub fn wait_until(&mut self, condition: &str) {
        self.eval(&format!(
            "new Promise((done, fail) => {{
                const check = () => ({condition}) && done();
                const changes = {{subtree: true, childList: true, attributes: true, characterData: true}};
                new MutationObserver(check).observe(document, changes);
                addEventListener('error', (event) => fail(event.error));
                check();
            }})"
        ));
    }

    /// The visible text of the first element that `selector` finds.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.eval(&format!("document.querySelector({}).innerText", json!(selector)));
        text.as_str().unwrap_or_default().to_owned()
    }

    /// Left, top, width and height.
    pub fn bounds(&mut self, selector: &str) -> [f64; 4] {
        let element = format!("document.querySelector({})", json!(selector));
        let bounds = self.eval(&format!("{element}.getBoundingClientRect().toJSON()"));
        ["x", "y", "width", "height"].map(|side| bounds[side].as_f64().expect("it is a number"))
    }

    pub fn click(&mut self, selector: &str) {
        let [x, y, width, height] = self.bounds(selector);
        let middle = (x + width / 2.0, y + height / 2.0);
        self.drag(middle, middle);
    }

    pub fn hover(&mut self, at: (f64, f64)) {
        self.mouse("mouseMoved", at, "none");
    }

    /// With both points the same, a click.
    pub fn drag(&mut self, from: (f64, f64), to: (f64, f64)) {
        self.hover(from);
        self.mouse("mousePressed", from, "left");
        self.mouse("mouseMoved", to, "left");
        self.mouse("mouseReleased", to, "left");
    }

    fn mouse(&mut self, kind: &str, (x, y): (f64, f64), button: &str) {
        let event = json!({"type": kind, "x": x, "y": y, "button": button, "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event);
    }

    /// A character, or a key's name such as `ArrowDown`.
    pub fn press(&mut self, key: &str) {
        let text = if key.chars().count() == 1 { key } else { "" };
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key, "text": text}));
        self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn screenshot(&mut self, png: &Path) -> Result<()> {
        let picture = self.try_call("Page.captureScreenshot", json!({}))?;
        let picture = picture["data"].as_str().context("no picture")?;
        Ok(std::fs::write(png, base64::prelude::BASE64_STANDARD.decode(picture)?)?)
    }

    /// Any method of the DevTools protocol.
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.try_call(method, parameters).unwrap_or_else(|error| panic!("{method}: {error:#}"))
    }

    fn try_call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.last_call += 1;
        let mut request = json!({"id": self.last_call, "method": method, "params": parameters});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.pipe.get_mut().write_all(format!("{request}\0").as_bytes())?;
        loop {
            let mut message = self.receive()?;
            if message["id"] == self.last_call {
                ensure!(message["error"].is_null(), "{}", message["error"]);
                return Ok(message["result"].take());
            }
        }
    }

    fn receive(&mut self) -> Result<Value> {
        let mut bytes = Vec::new();
        self.pipe.read_until(0, &mut bytes).context("Chromium does not answer")?;
        ensure!(bytes.pop() == Some(0), "Chromium has quit");
        let message: Value = serde_json::from_slice(&bytes)?;
        let event = &message["params"];
        match message["method"].as_str().unwrap_or_default() {
            "Page.loadEventFired" => self.loaded = true,
            "Runtime.exceptionThrown" => self.errors.push(event["exceptionDetails"].to_string()),
            "Log.entryAdded" if event["entry"]["level"] == "error" => {
                self.errors.push(event["entry"]["text"].to_string());
            }
            "Network.requestWillBeSent" => {
                self.requests.extend(event["request"]["url"].as_str().map(String::from));
            }
            _ => {}
        }
        Ok(message)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.session = Value::Null;
        if self.try_call("Browser.close", json!({})).is_err() {
            let _ = self.process.kill();
        }
        let _ = self.process.wait();
    }
}
