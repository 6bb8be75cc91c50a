//! What a process is called and where it belongs.

use std::collections::BTreeMap;
use std::io::Read;

use super::{Pid, live_thread, proc_path};
use crate::profile::{Text, label};

const LONGEST_VALUE: usize = 512;

/// The parts of a file in /proc that is split by zero bytes.
fn parts(pid: Pid, entry: &str) -> Vec<String> {
    let mut bytes = Vec::new();
    // What cannot be read counts as empty.
    let _ = std::fs::File::open(proc_path(pid, entry))
        .and_then(|file| file.take(1 << 20).read_to_end(&mut bytes));
    let parts = bytes.strip_suffix(&[0]).unwrap_or(&bytes).split(|byte| *byte == 0);
    parts.map(|part| String::from_utf8_lossy(part).into_owned()).collect()
}

pub fn name(pid: Pid) -> Option<Text> {
    Some(parts(pid, "comm").pop()?.strip_suffix('\n')?.into())
}

pub fn command_line(pid: Pid) -> Vec<String> {
    parts(live_thread(pid), "cmdline")
}

/// `None` if the process is gone.
pub fn labels(pid: Pid, is_python: bool) -> Option<BTreeMap<Text, Text>> {
    let thread = live_thread(pid);
    let executable = match std::fs::read_link(proc_path(thread, "exe")) {
        Ok(path) => Some(path.to_string_lossy().trim_end_matches(" (deleted)").to_owned()),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => None,
        Err(_) => return None,
    };
    let cgroups = parts(thread, "cgroup").pop().unwrap_or_default();
    let cgroup = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
    // On a host that still uses cgroup v1, only its paths name the container.
    let paths =
        || cgroup.into_iter().chain(cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2)));
    let container = paths().find_map(container_id);
    let named = parts(thread, "environ").into_iter().find_map(|variable| {
        variable
            .strip_prefix("OTEL_SERVICE_NAME=")
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
    });
    let service = named
        .or_else(|| {
            cgroup.filter(|_| container.is_none()).and_then(systemd_unit).map(str::to_owned)
        })
        .or_else(|| container.map(|id| id[..12].to_owned()))
        .or_else(|| is_python.then(|| script(&parts(thread, "cmdline")))?)
        .or_else(|| name(pid).map(|name| name.to_string()));
    let labels = [
        (label::EXECUTABLE, executable),
        (label::CGROUP, cgroup.map(str::to_owned)),
        (label::CONTAINER, container.map(str::to_owned)),
        (label::POD, paths().find_map(pod_uid)),
        (label::SERVICE, service),
    ];
    let bounded = |value: String| Text::from(&value[..value.floor_char_boundary(LONGEST_VALUE)]);
    Some(
        labels.into_iter().filter_map(|(key, value)| Some((key.into(), bounded(value?)))).collect(),
    )
}

fn container_id(cgroup: &str) -> Option<&str> {
    let mut words = cgroup.rsplit(['/', '-', '.', ':']);
    words.find(|word| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn pod_uid(cgroup: &str) -> Option<String> {
    cgroup.split('/').find_map(|folder| {
        let uid = folder.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
        let is_uid = uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        (is_uid && matches!(uid.len(), 32 | 36)).then_some(uid)
    })
}

fn systemd_unit(cgroup: &str) -> Option<&str> {
    let unit = cgroup
        .rsplit('/')
        .find(|folder| folder.ends_with(".service") || folder.ends_with(".scope"))?;
    unit.strip_suffix(".service").filter(|unit| !unit.starts_with("user@"))
}

/// The script or module on an interpreter's command line.
fn script(command_line: &[String]) -> Option<String> {
    let mut arguments = command_line.iter().skip(1);
    if !command_line.first()?.rsplit('/').next()?.starts_with("python") {
        return None;
    }
    while let Some(argument) = arguments.next() {
        let Some(flags) = argument.strip_prefix('-') else {
            return argument.rsplit('/').find(|name| !name.is_empty()).map(str::to_owned);
        };
        let Some(at) = flags.find(['c', 'm', 'W', 'X']).filter(|_| !flags.starts_with('-')) else {
            // With `-`, the program comes from standard input and the rest are its arguments.
            if flags.is_empty() {
                return None;
            }
            continue;
        };
        let (flag, attached) = flags[at..].split_at(1);
        let value = if attached.is_empty() { arguments.next()? } else { attached };
        match flag {
            "m" => return Some(value.to_owned()),
            "c" => return None,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubernetes_paths_give_the_pod_and_the_container() {
        let id = "ab".repeat(32);
        let uid = "0a1b2c3d-1111-2222-3333-444455556666";
        let by_systemd = format!(
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice/cri-containerd-{id}.scope",
            uid.replace('-', "_")
        );
        for path in [by_systemd, format!("/kubepods/besteffort/pod{uid}/{id}")] {
            assert_eq!((container_id(&path), pod_uid(&path).as_deref()), (Some(&*id), Some(uid)));
        }
        assert_eq!((container_id("/system.slice/web.service"), pod_uid("/kubepods")), (None, None));
    }

    #[test]
    fn only_a_service_unit_names_a_service() {
        assert_eq!(systemd_unit("/system.slice/web.service/workers"), Some("web"));
        assert_eq!(systemd_unit("/user.slice/user@1000.service/app.slice/terminal.scope"), None);
    }

    #[test]
    fn the_script_is_found_among_options_and_no_other_argument_is_taken() {
        let of = |line: &str| script(&line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        assert_eq!(of("python3 -X perf -u /srv/app.py --key secret").as_deref(), Some("app.py"));
        assert_eq!(of("/bin/python -Wignore -um http.server").as_deref(), Some("http.server"));
        for line in ["python -c secret", "python - secret", "uwsgi --key secret", "python"] {
            assert_eq!(of(line), None);
        }
    }
}
