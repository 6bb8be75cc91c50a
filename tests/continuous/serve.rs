//! The JSON API, and who may use it.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Store, assert_mentions, get, refusal};

const TWO_INTERVALS: &str = "since=2026-01-10T00:00:00Z&until=2026-01-10T00:00:20Z";
const TOKEN: &str = "0123456789abcdef";

#[test]
fn the_api_describes_the_store() {
    let store = Store::of_format_1();
    let (mut server, url) = store.serve(&[]);
    let ask = |path: &str| get(&format!("{url}{path}"), &[]).json();
    assert_eq!(ask("healthz"), json!({ "status": "ok" }));
    assert_eq!(ask("api/v1/status")["newest"], "2026-01-10T00:00:30.000Z");
    assert_eq!(ask("api/v1/labels")["labels"]["service"], json!(["api", "worker"]));
    let timeline = ask(&format!("api/v1/timeline?{TWO_INTERVALS}&where=service!%3Dworker&by=pid"));
    assert_eq!((&timeline["mode"], &timeline["step_seconds"]), (&json!("cpu"), &json!(1)));
    assert_eq!(timeline["series"], json!([{ "value": "7", "seconds": vec![1.605; 20] }]));
    assert!(server.end_with(Signal::TERM).success());
}

#[test]
fn a_download_is_what_query_writes() {
    let store = Store::of_format_1();
    let (_server, url) = store.serve(&[]);
    let download = get(&format!("{url}api/v1/profile?mode=cpu&where=service%3Dapi"), &[]);
    assert_eq!(download.headers["content-disposition"], "attachment; filename=\"profile.pb.gz\"");
    let flags = ["--mode", "cpu", "--where", "service=api", "-f", "pprof", "-o", "-"];
    assert!(download.body == store.command("query").args(flags).output().unwrap().stdout);
    let folded = get(&format!("{url}api/v1/profile?{TWO_INTERVALS}&format=folded&by=process"), &[]);
    assert_eq!(Store::samples_in(&folded.text()), 2 * 642);
    assert_mentions(&folded.text(), &["[process: python 7];"]);
}

#[test]
fn a_diff_holds_two_selections_against_each_other() {
    let store = Store::of_format_1();
    let (_server, url) = store.serve(&[]);
    let before = "before_since=2026-01-08&before_until=2026-01-09&before_where=service%3Dapi";
    let diff = get(&format!("{url}api/v1/diff?{TWO_INTERVALS}&{before}"), &[]).json();
    assert_eq!([&diff["before"]["samples"], &diff["after"]["samples"]], [642, 2 * 642]);
}

#[test]
fn a_bad_request_is_answered_with_its_cause() {
    let store = Store::of_format_1();
    let (_server, url) = store.serve(&[]);
    for (path, status, words) in [
        ("profile?sinse=1h", 400, "unknown parameter `sinse`"),
        ("profile?format=doc", 400, "pprof"),
        ("timeline?since=soon", 400, "since: `soon`"),
        ("timeline?since=1h&until=2h", 400, "earlier"),
        ("labels?where=api", 400, "KEY=VALUE"),
        ("profile?where=service%3Dnone", 404, "no sample"),
        ("profiles", 404, "no such path"),
    ] {
        let reply = get(&format!("{url}api/v1/{path}"), &[]);
        assert_eq!(reply.status, status, "{path}");
        assert_mentions(reply.json()["error"].as_str().unwrap(), &[words]);
    }
}

#[test]
fn a_timeline_of_any_range_has_a_bounded_number_of_steps() {
    let store = Store::of_format_1();
    let (_server, url) = store.serve(&[]);
    for range in ["since=0001-01-01&until=9999-01-01", "since=9999-01-01", "until=1960-01-01", ""] {
        let timeline = get(&format!("{url}api/v1/timeline?{range}"), &[]).json();
        assert!(timeline["recorded_seconds"].as_array().unwrap().len() <= 242, "{range}");
    }
}

#[test]
fn without_a_token_only_this_machines_names_are_answered() {
    let store = Store::of_format_1();
    let (_server, url) = store.serve(&[]);
    let status = |host| get(&format!("{url}api/v1/status"), &[("Host", host)]).status;
    assert_eq!(["localhost:9", "127.0.0.1", "[::1]:9"].map(status), [200; 3]);
    assert_eq!(
        ["example.test", "localhost.example.test", "127.0.0.1.test:9"].map(status),
        [403; 3]
    );
}

#[test]
fn with_a_token_all_but_the_health_check_needs_it() {
    let store = Store::of_format_1();
    store.write("token", &format!("{TOKEN}\n"));
    let (_server, url) = store.serve(&["--token-file", "token"]);
    for path in ["", "metrics", "api/v1/profile"] {
        let status = |offer: &str| {
            get(&format!("{url}{path}"), &[("Authorization", offer), ("Host", "web.test")]).status
        };
        assert_eq!(["", "Bearer 0123456789abcdee", TOKEN].map(status), [401; 3]);
        let as_password = "Basic bWU6MDEyMzQ1Njc4OWFiY2RlZg==";
        assert_eq!([&format!("Bearer {TOKEN}"), as_password].map(status), [200; 2]);
    }
    assert_eq!(get(&format!("{url}healthz"), &[]).status, 200);
}

#[test]
fn any_address_but_loopback_needs_a_sound_token() {
    let store = Store::of_format_1();
    let (_, message) = refusal(store.command("serve").args(["--listen", "192.0.2.1:7070"]));
    assert_mentions(&message, &["needs a token", "--token-file"]);
    let (_, message) = refusal(store.command("serve").env("UNWINDER_TOKEN", "hunter2"));
    assert!(message.contains("at least 16") && !message.contains("hunter2"), "{message}");
}
