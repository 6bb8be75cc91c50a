//! The store through crashes, a full disk, a jumping clock and damage.

use std::fs;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use unwinder_testkit::command::output;
use unwinder_testkit::{packages, skip};

use crate::support::{Agent, Program, Service, Store, assert_mentions, get, refusal, unwinder};

const KILLS: i64 = 100;
const WRITTEN: &str = "SELECT last FROM sequence";

/// Kills an agent while it starts, or while it samples, and returns what it had logged.
fn kill_at_random(command: Command, round: i64) -> Agent {
    let mut agent = Agent(Program::start(command));
    if round % 4 != 3 {
        agent.wait_for("stored an interval");
    }
    if round % 4 == 2 {
        // This lands in the write itself.
        agent.wait_for("closed an interval");
        std::thread::sleep(Duration::from_micros(fastrand::u64(0..1500)));
    } else {
        std::thread::sleep(Duration::from_micros(fastrand::u64(0..150_000) >> fastrand::u8(0..4)));
    }
    assert_eq!(agent.end_with(Signal::KILL).code(), None, "{}", agent.transcript());
    agent
}

#[test]
fn a_hundred_kills_lose_no_stored_interval() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let (mut written, mut closed, mut samples) = (0, 0, 0);
    for round in 0..KILLS {
        // In the second half, the agent is also busy removing old data.
        let retain = if round < KILLS / 2 { "1h" } else { "3s" };
        let flags = ["--interval", "100ms", "--retain", retain];
        let agent = kill_at_random(Agent::command(&store, &[&service], &flags), round);
        assert_eq!(store.sql::<String>("PRAGMA integrity_check"), "ok");
        let before = std::mem::replace(&mut written, store.sql(WRITTEN));
        assert!(written - before >= agent.said("stored an interval").count() as i64);
        closed += agent.said("closed an interval").count() as i64;
        samples += agent.samples_in("stored an interval");
        if store.sql::<i64>("SELECT coalesce(sum(entries), 0) FROM intervals") > 0 {
            let found = store.samples(&[]);
            assert!(found >= samples || round >= KILLS / 2, "{found} of {samples} samples");
        }
    }
    assert!(samples > 0 && closed - written <= KILLS, "{written} of {closed} were written");
}

/// Mounts a small disk that only this thread and its children see.
fn small_disk(store: &Store) -> anyhow::Result<()> {
    // SAFETY: a new mount namespace changes no memory and no file descriptor.
    let failed = unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0;
    anyhow::ensure!(!failed, "cannot make a mount namespace: {}", std::io::Error::last_os_error());
    output(Command::new("mount").args(["--make-rprivate", "/"]))?;
    fs::create_dir(store.folder())?;
    output(
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "small"]).arg(store.folder()),
    )?;
    Ok(())
}

fn fill_disk(store: &Store) {
    let filler = fs::File::options().create(true).append(true).open(store.folder().join("filler"));
    std::io::copy(&mut std::io::repeat(1), &mut filler.unwrap()).unwrap_err();
}

#[test]
fn on_a_full_disk_the_agent_goes_on_says_so_and_recovers() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let Some(()) = skip::required(small_disk(&store)) else { return };
    let mut agent = Agent::start(&store, &[&service], &["--listen", "0"]);
    let health = |agent: &Agent| get(&format!("{}healthz", agent.url()), &[]).json();
    agent.store_samples(10);

    fill_disk(&store);
    assert_eq!(agent.wait_for("cannot write the store")["error"], "the disk is full");
    // The agent frees its own log, which only puts the matter off.
    while agent.metric("unwinder_store_backlog_intervals") < 4.0 {
        fill_disk(&store);
        agent.catch_up();
        agent.wait_for("closed an interval");
    }
    assert_eq!(health(&agent)["status"], "degraded");
    assert!(store.samples(&[]) >= 10);

    agent.catch_up();
    fs::remove_file(store.folder().join("filler")).unwrap();
    agent.wait_for("the store can be written again");
    assert_eq!(health(&agent)["status"], "ok");
    agent.stop();
    assert_eq!(store.samples(&[]), agent.samples_in("stopped"));
    output(Command::new("umount").arg(store.folder())).unwrap();
}

#[test]
fn what_a_full_disk_refuses_at_the_end_is_saved_elsewhere() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let Some(()) = skip::required(small_disk(&store)) else { return };
    let mut command = Agent::command(&store, &[&service], &[]);
    command.env("TMPDIR", store.scratch.path());
    let mut agent = Agent::run(command);
    // The first failure frees the log; without that room, nothing more can be written.
    fill_disk(&store);
    agent.wait_for("cannot write the store");
    while agent.samples_in("closed") < agent.samples_in("stored") + 60 {
        fill_disk(&store);
        agent.wait_for("closed an interval");
    }
    assert_eq!(agent.end_with(Signal::TERM).code(), Some(1));
    let error = agent.said("the disk is full").last().unwrap()["message"].as_str().unwrap();
    let saved = error.rsplit(' ').next().unwrap();
    let saved = output(unwinder().args(["report", saved, "-f", "folded", "-o", "-"])).unwrap();
    assert_eq!(agent.samples_in("stored") + Store::samples_in(&saved), agent.samples_in("closed"));

    // It also starts while the disk is full.
    fill_disk(&store);
    Agent::start(&store, &[&service], &[]).wait_for("closed an interval");
    output(Command::new("umount").arg(store.folder())).unwrap();
}

#[test]
fn a_clock_that_jumps_by_years_costs_no_sample() {
    let Some(root) = skip::required(packages::debian("faketime", &["libfaketime"])) else { return };
    let Some(service) = Service::start("shop") else { return };
    let store = Store::new();
    let offset = store.scratch.path().join("offset");
    let set_clock = |to: &str| {
        store.write("draft", to);
        fs::rename(store.scratch.path().join("draft"), &offset).unwrap();
    };
    set_clock("+0");
    let library =
        format!("usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let mut command = Agent::command(&store, &[&service], &["--retain", "1d"]);
    command.env("LD_PRELOAD", root.join(library)).env("FAKETIME_TIMESTAMP_FILE", &offset);
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let mut agent = Agent::run(command);
    for (to, direction) in [("+10y", "forward"), ("-3h", "back"), ("+0", "forward")] {
        agent.store_samples(10);
        set_clock(to);
        assert_eq!(agent.wait_for("the clock jumped")["direction"], direction);
    }
    agent.store_samples(10);
    agent.stop();
    assert_eq!(store.samples(&[]), agent.samples_in("stopped"));
    assert!(store.samples(&["--until", "2h"]) > 0);
    let longest: i64 = store.sql("SELECT max(end_time - start_time) FROM intervals");
    assert!(longest < 3_600_000_000_000, "an interval spans a jump");
}

#[test]
fn a_damaged_store_is_reported_and_left_as_it_is() {
    let Some(service) = Service::start("shop") else { return };
    let store = Store::of_format_1();
    let mut bytes = fs::read(store.database()).unwrap();
    bytes[3 * 4096..].fill(0x5a);
    fs::write(store.database(), &bytes).unwrap();
    for mut command in [Agent::command(&store, &[&service], &[]), store.command("query")] {
        assert_mentions(&refusal(&mut command).1, &["damaged", "move the folder aside"]);
    }
    assert!(fs::read(store.database()).unwrap() == bytes);
}
