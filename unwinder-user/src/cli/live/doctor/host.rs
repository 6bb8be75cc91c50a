//! The settings of this host that decide what can be recorded.

use std::path::PathBuf;

use rustix::thread::CapabilitySet as Can;

use super::Finding;
use crate::kernel::{HIGHEST_UPSTREAM_PARANOIA, setting};
use crate::perf::Perf;
use crate::process::cgroup;

const BTF: &str = "/sys/kernel/btf/vmlinux";
const DEFAULT_RATE: u32 = 997;
const WITH_RIGHTS: &str = "run unwinder with sudo, or give it";

pub struct Host {
    pub highest_rate: Option<u32>,
    release: String,
    has_btf: bool,
    held: Can,
    /// Capabilities count for BPF only in the first user namespace.
    is_in_user_namespace: bool,
    paranoia: Option<i32>,
    lockdown: Option<String>,
    ptrace_scope: Option<u8>,
    cgroups: Option<PathBuf>,
    perf: Result<Perf, String>,
}

impl Host {
    pub fn read() -> Self {
        let text = |path| std::fs::read_to_string(path).ok();
        let chosen = |modes: String| Some(modes.split(['[', ']']).nth(1)?.to_owned());
        let is_partial = |map: String| !map.split_whitespace().eq(["0", "0", "4294967295"]);
        Self {
            highest_rate: setting("perf_event_max_sample_rate"),
            release: rustix::system::uname().release().to_string_lossy().into_owned(),
            has_btf: std::fs::File::open(BTF).is_ok(),
            held: rustix::thread::capabilities(None).map_or(Can::empty(), |sets| sets.effective),
            is_in_user_namespace: text("/proc/self/uid_map").is_some_and(is_partial),
            paranoia: setting("perf_event_paranoid"),
            lockdown: text("/sys/kernel/security/lockdown").and_then(chosen),
            ptrace_scope: setting("yama/ptrace_scope"),
            cgroups: cgroup::mount_point(),
            perf: Perf::find().map_err(|error| error.to_string()),
        }
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let checks = [
            Self::kernel,
            Self::btf,
            Self::capabilities,
            Self::processes,
            Self::perf_events,
            Self::rate,
            Self::lockdown,
            Self::cgroups,
            Self::perf,
        ];
        checks.map(|check| check(self)).into()
    }

    fn kernel(&self) -> Finding {
        let mut numbers = self.release.split(['.', '-']).map(|it| it.parse().unwrap_or(0));
        let (version, fact) = ((numbers.next(), numbers.next()), format!("Linux {}", self.release));
        if version >= (Some(5), Some(17)) {
            return Finding::ok("kernel", fact);
        }
        let fact = format!("{fact} works only with a backport of bpf_loop, which the trial tests");
        Finding::warn("kernel", fact, "if the trial fails, move to Linux 5.17 or later")
    }

    fn btf(&self) -> Finding {
        let fix = "boot a kernel built with CONFIG_DEBUG_INFO_BTF; in a container, mount /sys";
        match self.has_btf {
            true => Finding::ok("BTF", BTF),
            false => Finding::fail("BTF", format!("{BTF} cannot be read"), fix),
        }
    }

    fn lacks(&self, wanted: Can) -> String {
        let names = wanted.difference(self.held).iter_names().map(|it| format!("CAP_{}", it.0));
        Vec::from_iter(names).join(" and ")
    }

    fn capabilities(&self) -> Finding {
        let (topic, lacked) = ("capabilities", self.lacks(Can::BPF | Can::PERFMON));
        if self.is_in_user_namespace {
            let fact = "this is a user namespace, whose capabilities do not count for BPF";
            Finding::fail(topic, fact, "run unwinder on the host, or in a container without one")
        } else if lacked.is_empty() || self.held.contains(Can::SYS_ADMIN) {
            Finding::ok(topic, "may load BPF programs and sample the CPUs")
        } else {
            let fact = format!("lacks {lacked}, so only `dump` can look at a process");
            Finding::fail(topic, fact, format!("{WITH_RIGHTS} {lacked}"))
        }
    }

    fn processes(&self) -> Finding {
        let (topic, lacked) = ("processes", self.lacks(Can::SYS_PTRACE | Can::DAC_READ_SEARCH));
        let may_trace = self.held.contains(Can::SYS_PTRACE);
        let fact = match self.ptrace_scope {
            Some(3) => {
                let fact = "kernel.yama.ptrace_scope is 3, so no process's memory can be read: \
                            `dump` fails, and some names will be missing";
                return Finding::warn(topic, fact, "set it to 2 or less, which takes a reboot");
            }
            Some(scope @ 1..) if !may_trace => {
                format!("kernel.yama.ptrace_scope is {scope}, so -p cannot read a process")
            }
            _ if lacked.is_empty() => return Finding::ok(topic, "may read any user's processes"),
            _ => "may not read all processes and files of other users".to_owned(),
        };
        Finding::warn(topic, fact, format!("{WITH_RIGHTS} {lacked}"))
    }

    fn perf_events(&self) -> Finding {
        let topic = "perf events";
        let Some(level) = self.paranoia else {
            let fix = "boot a kernel built with CONFIG_PERF_EVENTS";
            return Finding::fail(topic, "there is no kernel.perf_event_paranoid", fix);
        };
        let fact = format!("kernel.perf_event_paranoid is {level}");
        if level > HIGHEST_UPSTREAM_PARANOIA && !self.held.contains(Can::SYS_ADMIN) {
            let fix = "if the trial fails, use sudo, or `sysctl kernel.perf_event_paranoid=2`";
            return Finding::warn(topic, format!("{fact}, which can demand CAP_SYS_ADMIN"), fix);
        }
        Finding::ok(topic, format!("{fact}, which is enough"))
    }

    fn rate(&self) -> Finding {
        let fix = "pass a lower --rate, or `sysctl kernel.perf_event_max_sample_rate=10000`";
        match self.highest_rate {
            Some(rate @ ..DEFAULT_RATE) => {
                Finding::warn("rate", format!("at most {rate} Hz, below the default"), fix)
            }
            Some(rate) => Finding::ok("rate", format!("at most {rate} Hz")),
            None => Finding::ok("rate", "the kernel names no limit"),
        }
    }

    fn lockdown(&self) -> Finding {
        match self.lockdown.as_deref() {
            Some("confidentiality") => Finding::fail(
                "lockdown",
                "confidentiality, which forbids BPF programs to read the kernel's memory",
                "boot with lockdown=integrity",
            ),
            mode => Finding::ok("lockdown", mode.unwrap_or("none reported")),
        }
    }

    fn cgroups(&self) -> Finding {
        match &self.cgroups {
            Some(mount) => Finding::ok("cgroup v2", format!("mounted at {}", mount.display())),
            None => Finding::warn(
                "cgroup v2",
                "not mounted, so --cgroup will not work",
                "`mount -t cgroup2 none FOLDER`, or name the processes with -p",
            ),
        }
    }

    fn perf(&self) -> Finding {
        match &self.perf {
            Ok(perf) if perf.reads_jitdump_tables() => Finding::ok("perf", &perf.version),
            Ok(perf) => Finding::warn(
                "perf",
                format!("{} misreads -X perf_jit's tables; only `compare` uses it", perf.version),
                "install perf 6.8 or later",
            ),
            Err(why) => Finding::warn("perf", "cannot be run; only `compare` needs it", why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Level::{self, Fail, Warn};
    use super::*;

    fn faults(change: impl FnOnce(&mut Host)) -> Vec<(&'static str, Level)> {
        let mut host = Host {
            highest_rate: Some(100_000),
            release: "6.1.0-18-amd64".into(),
            has_btf: true,
            held: Can::BPF | Can::PERFMON | Can::SYS_PTRACE | Can::DAC_READ_SEARCH,
            is_in_user_namespace: false,
            paranoia: Some(2),
            lockdown: Some("integrity".into()),
            ptrace_scope: Some(1),
            cgroups: Some("/sys/fs/cgroup".into()),
            perf: Ok(Perf { version: "6.12".into() }),
        };
        change(&mut host);
        let findings = host.findings().into_iter().filter(|finding| finding.level != Level::Ok);
        findings.map(|finding| (finding.topic, finding.level)).collect()
    }

    #[test]
    fn each_setting_gives_its_own_finding() {
        assert_eq!(faults(|_| ()), []);
        assert_eq!(faults(|it| it.release = "5.14.0-427.el9".into()), [("kernel", Warn)]);
        assert_eq!(faults(|it| it.has_btf = false), [("BTF", Fail)]);
        assert_eq!(faults(|it| it.held -= Can::BPF), [("capabilities", Fail)]);
        assert_eq!(faults(|it| it.is_in_user_namespace = true), [("capabilities", Fail)]);
        assert_eq!(faults(|it| it.held -= Can::SYS_PTRACE), [("processes", Warn)]);
        assert_eq!(faults(|it| it.ptrace_scope = Some(3)), [("processes", Warn)]);
        assert_eq!(faults(|it| it.paranoia = Some(4)), [("perf events", Warn)]);
        assert_eq!(faults(|it| (it.paranoia, it.held) = (Some(4), Can::all())), []);
        assert_eq!(faults(|it| it.highest_rate = Some(250)), [("rate", Warn)]);
        assert_eq!(faults(|it| it.lockdown = Some("confidentiality".into())), [("lockdown", Fail)]);
        assert_eq!(faults(|it| it.cgroups = None), [("cgroup v2", Warn)]);
        assert_eq!(faults(|it| it.perf = Ok(Perf { version: "6.5".into() })), [("perf", Warn)]);
    }
}
