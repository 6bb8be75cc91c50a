//! OTLP and Pyroscope, against receivers on loopback.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Agent, Receiver, Service, Store, assert_mentions};

fn set_up(receiver_flags: &[&str]) -> Option<(Service, Receiver, Store)> {
    Some((Service::start("shop")?, Receiver::start(receiver_flags)?, Store::new()))
}

/// The sum of the stacks that hold `frame`.
fn total(profiles: &[Value], frame: &str) -> u64 {
    let stacks = profiles.iter().flat_map(|profile| profile["stacks"].as_object().unwrap());
    stacks.filter(|(stack, _)| stack.contains(frame)).map(|(_, it)| it.as_u64().unwrap()).sum()
}

/// Waits until the receiver has caught up with the agent, which has then only its end to send.
fn drain(agent: &mut Agent, protocol: &str) {
    let backlog = format!("unwinder_export_backlog_intervals{{exporter=\"{protocol}\"}}");
    agent.store_samples(1);
    while agent.metric(&backlog) > 1.0 {
        agent.store_samples(1);
    }
}

/// Ends both, checks that the receiver has all that the store has, and returns it.
#[track_caller]
fn assert_all_arrived(agent: &mut Agent, receiver: &mut Receiver, store: &Store) -> Vec<Value> {
    agent.stop();
    let profiles = receiver.finish();
    assert_eq!(total(&profiles, ""), store.samples(&[]), "{}", agent.transcript());
    let folded = store.folded(&[]);
    let in_function: Vec<_> = folded.lines().filter(|it| it.contains("parse_orders")).collect();
    assert_eq!(total(&profiles, "parse_orders"), Store::samples_in(&in_function.join("\n")));
    profiles
}

#[test]
fn otlp_decodes_to_the_stores_totals_under_the_conventional_names() {
    let Some((service, mut receiver, store)) = set_up(&[]) else { return };
    let flags = ["--otlp", &receiver.url, "--label", "deployment.environment.name=test"];
    let mut command = Agent::command(&store, &[&service], &flags);
    command.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20sesame");
    let mut agent = Agent::run(command);
    agent.store_samples(100);
    let profiles = assert_all_arrived(&mut agent, &mut receiver, &store);
    let profile = profiles.iter().max_by_key(|it| total(std::slice::from_ref(it), "spin")).unwrap();
    assert_eq!(profile["type"], "samples/count");
    assert_eq!(profile["period"], 1_000_000_000 / 997);
    assert_mentions(&profile["frame_types"].to_string(), &["cpython", "native"]);
    let labels = &profile["labels"];
    assert_eq!(labels["service.name"], "shop");
    assert_eq!(labels["process.pid"], service.0.pid());
    assert_eq!(labels["process.runtime.name"], "cpython");
    assert_eq!(labels["deployment.environment.name"], "test");
    assert!(labels["host.name"].is_string() && labels["process.executable.path"].is_string());
    let headers = &receiver.program.said("accept").next().unwrap()["headers"];
    assert_eq!(
        (&headers["authorization"], &headers["content-encoding"]),
        (&json!("Bearer sesame"), &json!("gzip"))
    );
}

#[test]
fn pyroscope_gets_the_stores_totals_in_parts_that_it_can_take() {
    let Some((service, mut receiver, store)) = set_up(&[]) else { return };
    let url = receiver.url.replace("//", "//me:sesame@");
    let config =
        format!("[pyroscope]\nurl = '{url}'\nmax_request_size = 1\nheaders.X-Scope-OrgID = 'blue'");
    store.write("agent.toml", &config);
    let mut agent =
        Agent::start(&store, &[&service], &["--config", "agent.toml", "--label", "a.b=c"]);
    agent.store_samples(100);
    let profiles = assert_all_arrived(&mut agent, &mut receiver, &store);
    assert!(profiles.iter().all(|profile| profile["stacks"].as_object().unwrap().len() == 1));
    let milliseconds = profiles.iter().map(|it| it["start"].as_u64().unwrap() / 1_000_000);
    assert!(BTreeSet::from_iter(milliseconds).len() > agent.said("stored").count());
    let labels = &profiles[0]["labels"];
    assert_eq!(
        [&labels["__name__"], &labels["service_name"], &labels["a_b"]],
        ["process_cpu", "shop", "c"]
    );
    let headers = &receiver.program.said("accept").next().unwrap()["headers"];
    assert_eq!(
        [&headers["authorization"], &headers["x-scope-orgid"]],
        ["Basic bWU6c2VzYW1l", "blue"]
    );
    assert!(!agent.transcript().contains("sesame"));
}

fn every_interval_arrives_despite(protocol: &str, faults: &[&str]) {
    let Some((service, mut receiver, store)) = set_up(&[]) else { return };
    let settings =
        format!("url = '{}'\ntimeout = '2s'\nheaders.Authorization = 'sesame'", receiver.url);
    store.write("agent.toml", &format!("listen = 0\n[{protocol}]\n{settings}"));
    let mut agent = Agent::start(&store, &[&service], &["--config", "agent.toml"]);
    for fault in faults {
        receiver.behave(fault);
        agent.wait_for("cannot export");
        receiver.behave("accept");
        agent.wait_for("export works again");
    }
    drain(&mut agent, protocol);
    let metric = |name| agent.metric(&format!("unwinder_export_{name}{{exporter=\"{protocol}\"}}"));
    assert!(metric("failures_total") >= faults.len() as f64);
    assert_eq!(metric("dropped_intervals_total"), 0.0);
    assert_all_arrived(&mut agent, &mut receiver, &store);
    assert!(!agent.transcript().contains("sesame"), "{}", agent.transcript());
}

#[test]
fn otlp_outlasts_a_receiver_that_refuses_stalls_or_vanishes() {
    every_interval_arrives_despite("otlp", &["503", "429", "401", "stall", "hang-up", "vanish"]);
}

#[test]
fn pyroscope_outlasts_a_receiver_that_refuses_stalls_or_vanishes() {
    every_interval_arrives_despite("pyroscope", &["500", "stall", "vanish"]);
}

#[test]
fn a_stalled_receiver_holds_up_nothing_and_export_resumes_after_a_kill() {
    let Some((service, mut receiver, store)) = set_up(&[]) else { return };
    receiver.behave("stall");
    let url = receiver.url.clone();
    let mut command = Agent::command(&store, &[&service], &["--otlp", &url]);
    command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let mut agent = Agent::run(command);
    receiver.program.wait_for("stall");
    agent.store_samples(100);
    agent.end_with(Signal::KILL);

    receiver.behave("accept");
    let mut agent = Agent::start(&store, &[&service], &["--otlp", &url, "--listen", "0"]);
    drain(&mut agent, "otlp");
    assert_all_arrived(&mut agent, &mut receiver, &store);
}

#[test]
fn rejected_data_is_reported_and_not_sent_again() {
    let Some((service, mut receiver, store)) = set_up(&[]) else { return };
    let mut agent = Agent::start(&store, &[&service], &["--otlp", &receiver.url]);
    for (behaviour, words) in [("400", "400 Bad Request"), ("partial", "over quota")] {
        receiver.behave(behaviour);
        while !agent.wait_for("rejected")["error"].as_str().unwrap().contains(words) {}
    }
    receiver.behave("accept");
    receiver.program.wait_for("accept");
    agent.stop();
    assert!(total(&receiver.finish(), "") < store.samples(&[]));
    assert_eq!(agent.said("cannot export").count(), 0);
}

#[test]
fn tls_checks_the_receiver_and_shows_a_client_certificate() {
    let (store, elsewhere) = (Store::new(), Store::new());
    let start = |store: &Store| Receiver::start(&["--tls", store.scratch.path().to_str().unwrap()]);
    let Some((mut receiver, _other)) = start(&store).zip(start(&elsewhere)) else { return };
    let Some(service) = Service::start("shop") else { return };
    let url = receiver.url.clone();
    let agent_trusting = |authority: &Store| {
        let mut command = Agent::command(&store, &[&service], &["--otlp", &url, "--listen", "0"]);
        command.env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.scratch.path().join("ca.pem"));
        command.env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem");
        command.env("OTEL_EXPORTER_OTLP_CLIENT_KEY", "client.key");
        Agent::run(command)
    };
    let mut agent = agent_trusting(&elsewhere);
    assert_mentions(agent.wait_for("cannot export")["error"].as_str().unwrap(), &["certificate"]);
    agent.stop();
    let mut agent = agent_trusting(&store);
    drain(&mut agent, "otlp");
    assert_all_arrived(&mut agent, &mut receiver, &store);
}

#[test]
fn old_minutes_and_other_modes_go_out_in_their_units_and_are_split_on_413() {
    let Some((service, mut receiver, _)) = set_up(&["--size-limit", "900"]) else { return };
    let store = Store::of_format_1();
    let destination = format!("otlp {}/v1development/profiles", receiver.url);
    let database = rusqlite::Connection::open(store.database()).unwrap();
    database.execute("INSERT INTO exports VALUES (?, 0)", [destination]).unwrap();
    let flags = ["--otlp", &receiver.url, "--interval", "1h", "--retain", "100y"];
    let _agent = Agent::start(&store, &[&service], &flags);
    let expected = [("samples/count", 4 * 642), ("off_cpu/nanoseconds", 642 * 50_000_000)];
    let mut profiles = Vec::new();
    for (kind, sum) in expected {
        while total(&profiles, "") < sum {
            profiles.extend(
                receiver.program.wait_for("accept")["profiles"].as_array().unwrap().clone(),
            );
        }
        assert!(profiles.iter().all(|profile| profile["type"] == kind));
        assert_eq!(total(&std::mem::take(&mut profiles), ""), sum);
    }
    assert!(receiver.program.said("413").count() > 0);
}
