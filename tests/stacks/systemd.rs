//! The unit in deploy/ under systemd itself, in a guest of `cargo xtask vm`.

use std::fs;

use unwinder_testkit::cgroup::Cgroup;
use unwinder_testkit::checkout;

use crate::host::{CALLBACK, RATE, guest_session, stored};
use crate::session::{UNWINDER, words, workload};

#[test]
#[ignore = "run by `cargo xtask vm`"]
fn the_confined_agent_stores_true_stacks_under_the_name_of_a_unit() {
    let session = guest_session();
    let folder = session.folder.path().display();
    let write = |name: &str, text: &str| fs::write(session.path(name), text).unwrap();
    std::os::unix::fs::symlink(UNWINDER, "/usr/local/bin/unwinder").ok();
    fs::create_dir_all("/etc/unwinder").unwrap();
    fs::write("/etc/unwinder/agent.toml", format!("rate = {RATE}\nlisten = '7070'")).unwrap();
    // This systemd has no journal, and none of the machine's own units.
    let unit = fs::read_to_string(checkout("deploy/unwinder.service")).unwrap();
    let changes = format!(
        "[Unit]\nFailureAction=exit-force\n[Service]\nRestart=no\nStandardOutput=file:{folder}/log\n"
    );
    write("unwinder.service", &(unit + &changes));
    write("sysinit.target", "[Unit]\nDefaultDependencies=no\n");
    write(
        "shop.service",
        &format!(
            "[Unit]
             Wants=unwinder.service
             After=unwinder.service
             SuccessAction=exit-force
             FailureAction=exit-force
             [Service]
             Type=oneshot
             TimeoutStartSec=300
             PassEnvironment=NATIVE HOT_SECONDS
             StandardOutput=append:{folder}/said
             ExecStart=sh -c 'until grep -q sampling {folder}/log; do sleep 0.2; done'
             ExecStart={}
             ExecStart=systemctl stop unwinder
             ExecStart=systemctl show --property=Result unwinder",
            workload(&python!("3.13"), "callback.py").join(" ")
        ),
    );

    let cgroup = require!(Cgroup::new());
    let boot = "unshare --pid --fork --mount-proc /lib/systemd/systemd --unit=shop.service \
                --show-status=no";
    let mut systemd = session.command(&[cgroup.words(), words(boot)].concat());
    systemd.env("container", "test").env("SYSTEMD_UNIT_PATH", session.folder.path());
    let status = systemd.env("SYSTEMD_GENERATOR_PATH", "/nonexistent").status().unwrap();
    let [log, said] = ["log", "said"].map(|it| fs::read_to_string(session.path(it)).unwrap());
    assert!(status.success() && said.contains("Result=success"), "{status}\n{log}{said}");
    assert!(!log.contains("level=warn") && !log.contains("level=error"), "{log}");
    stored(&session, "/var/lib/unwinder", "shop", &said).assert_hot_stack(&CALLBACK);
}
