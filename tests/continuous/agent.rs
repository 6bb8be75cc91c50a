//! The agent, on real Python processes.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use unwinder_testkit::{assert_alone, command, packages, skip};

use crate::support::{Agent, Program, Service, Store, assert_mentions, get, python, refusal};

#[test]
fn each_service_can_be_queried_while_the_agent_writes() {
    let (Some(shop), Some(mut site)) = (Service::start("shop"), Service::start("site")) else {
        return;
    };
    site.0.tell("render_pages");
    let store = Store::new();
    let mut agent = Agent::start(&store, &[&shop, &site], &["--label", "region=eu"]);
    agent.store_samples(300);
    let host = format!("host={}", rustix::system::uname().nodename().to_str().unwrap());
    let of_shop =
        store.folded(&["--where", "service=shop", "--where", "region=eu", "--where", &host]);
    assert!(of_shop.contains("parse_orders") && !of_shop.contains("render_pages"), "{of_shop}");
    let of_site =
        store.folded(&["--where", &format!("pid={}", site.0.pid()), "--where", "python!="]);
    assert_mentions(&of_site, &["main (", "render_pages (", "service.py:"]);
}

#[test]
fn tasks_reach_the_store_with_async() {
    let Some(python) = skip::required(python()) else { return };
    let mut command = Command::new(python);
    command.arg(unwinder_testkit::checkout("tests/live/workloads/serving.py"));
    let mut service = Service(Program::start(command));
    service.0.wait_for("ready");
    let store = Store::new();
    let mut agent = Agent::start(&store, &[&service], &["--async", "--mode", "wall"]);
    agent.store_samples(2000);
    agent.stop();
    let stacks = store.folded(&["--mode", "wall"]);
    assert_mentions(&stacks, &["[task: cruncher];crunch (", "[task: idler];Event.wait ("]);
}

#[test]
fn intervals_leave_no_gap_and_hold_every_sample() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let mut agent = Agent::start(&store, &[&service], &[]);
    agent.store_samples(100);
    agent.stop();
    assert_eq!(store.samples(&[]), agent.samples_in("stopped"));
    let gaps = "SELECT count(*) FROM intervals a JOIN intervals b ON b.first = a.last + 1
                WHERE b.start_time != a.end_time";
    assert_eq!(store.sql::<i64>(gaps), 0);
    assert!(store.sql::<i64>("SELECT count(*) FROM intervals") > 1);
}

#[test]
fn the_open_interval_is_stored_at_the_end_with_the_commands_status() {
    let Some(python) = skip::required(python()) else { return };
    let store = Store::new();
    let code = "import time\ndef last_words():\n while time.process_time() < 0.3: pass\nlast_words()\nexit(3)";
    let mut agent = store.command("agent");
    agent.args(["--interval", "1h", "-r", "199", "--"]).arg(python).args(["-c", code]);
    let (status, log) = refusal(&mut agent);
    assert_eq!(status, 3, "{log}");
    assert_mentions(&log, &["level=info message=stopped"]);
    assert_mentions(&store.folded(&[]), &["last_words"]);
}

#[test]
fn a_targets_environment_and_arguments_are_not_stored() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let mut agent = Agent::start(&store, &[&service], &[]);
    agent.store_samples(20);
    agent.stop();
    let database = String::from_utf8_lossy(&fs::read(store.database()).unwrap()).into_owned();
    assert!(database.contains("parse_orders") && !database.contains("hunter2"));
    assert!(!agent.transcript().contains("hunter2"));
}

#[test]
fn a_second_agent_is_refused_and_the_first_goes_on() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let mut first = Agent::start(&store, &[&service], &[]);
    let (status, message) = refusal(&mut Agent::command(&store, &[&service], &[]));
    assert_eq!(status, 1);
    assert_mentions(&message, &["another agent", "--store"]);
    first.store_samples(1);
}

#[test]
fn a_config_file_is_read_and_a_flag_wins_over_it() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    store.write("agent.toml", "listen = 0\n[labels]\nregion = 'eu'\nteam = 'blue'\n");
    let flags = ["--config", "agent.toml", "--label", "team=red"];
    let mut agent = Agent::start(&store, &[&service], &flags);
    agent.store_samples(1);
    let labels = &get(&format!("{}api/v1/labels", agent.url()), &[]).json()["labels"];
    assert_eq!((&labels["region"][0], &labels["team"][0]), (&"eu".into(), &"red".into()));
}

#[test]
fn bad_settings_stop_the_agent_before_it_makes_a_store() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    store.write("agent.toml", "rate = 19\nretian = '7d'\n");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (flags, words) in [
        (["--config", "agent.toml"], "line 2: unknown key `retian`"),
        (["--config", "absent.toml"], "cannot read absent.toml"),
        (["--otlp", "collector"], "http://HOST:PORT"),
        (["--listen", &taken.local_addr().unwrap().to_string()], "cannot listen"),
        (["--max-size", "10kB"], "at least 500kB"),
        (["--label", "pid=1"], "another key"),
    ] {
        assert_mentions(&refusal(&mut Agent::command(&store, &[&service], &flags)).1, &[words]);
        assert!(!store.folder().exists());
    }
}

#[test]
fn prometheus_scrapes_the_metrics() {
    let Some(root) = skip::required(packages::debian("prometheus", &["prometheus"])) else {
        return;
    };
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let mut agent = Agent::start(&store, &[&service], &["--listen", "0"]);
    agent.store_samples(50);
    let target = agent.url().trim_start_matches("http://").trim_end_matches('/');
    let job = format!(
        "{{job_name: a, scrape_interval: 200ms, static_configs: [{{targets: ['{target}']}}]}}"
    );
    store.write("prometheus.yml", &format!("scrape_configs: [{job}]"));
    let mut server = Command::new(root.join("usr/bin/prometheus"));
    server.current_dir(store.scratch.path()).env_clear().args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]);
    let mut server = Program::start(server);
    let listening = server.wait_for("Listening on");
    let address = listening["message"].as_str().unwrap().rsplit("address=").next().unwrap();
    let mut ask = |query: &str| loop {
        let mut tool = Command::new(root.join("usr/bin/promtool"));
        tool.env_clear().args(["query", "instant", &format!("http://{address}"), query]);
        let answer = command::output(&mut tool).unwrap_or_default();
        if let Some(value) = answer.split_whitespace().skip_while(|&it| it != "=>").nth(1) {
            break value.parse::<f64>().unwrap();
        }
        assert!(agent.said("stored").count() < 300, "no answer to {query}");
        agent.wait_for("stored an interval");
    };
    assert_eq!(ask("up"), 1.0);
    assert!(ask("unwinder_samples_total") >= 50.0);
    assert_eq!(ask("unwinder_samples_lost_total + unwinder_store_failures_total"), 0.0);
    assert!((0.0..=1.0).contains(&ask("max(unwinder_table_fill_ratio)")));
    assert!(ask("process_cpu_seconds_total * process_resident_memory_bytes") > 0.0);
}

#[test]
fn a_wait_that_spans_intervals_is_stored_whole_in_wall_mode() {
    let Some(python) = skip::required(python()) else { return };
    let store = Store::new();
    let code = "import time\ndef nap(): time.sleep(1.5)\nnap()";
    let mut agent = store.command("agent");
    agent
        .args(["--interval", "200ms", "--mode", "wall", "-r", "100", "--"])
        .arg(python)
        .args(["-c", code]);
    command::output(&mut agent).unwrap();
    let folded = store.folded(&[]);
    let naps = folded.lines().filter(|line| line.contains("nap (") && line.contains("nanosleep"));
    let samples: u64 =
        naps.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert_alone!((142..=160).contains(&samples), "{folded}");
}
