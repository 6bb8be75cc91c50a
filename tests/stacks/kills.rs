//! The profiler or its target ends without warning.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::session::{Running, Session, UNWINDER, words, workload};

/// The field of an open file that names a BPF object, and the command that lists that kind.
const KINDS: [(&str, libc::c_long); 3] = [("prog_id:", 11), ("map_id:", 12), ("link_id:", 31)];

#[derive(Debug)]
struct BpfObject {
    get_next_id: libc::c_long,
    id: u32,
}

impl BpfObject {
    fn all_of(process: &Running) -> Vec<Self> {
        let files = fs::read_dir(format!("/proc/{}/fdinfo", process.0.id())).unwrap().flatten();
        let facts: String = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
        let object = |line: &str| {
            KINDS.iter().find_map(|&(field, get_next_id)| {
                Some(Self { get_next_id, id: line.strip_prefix(field)?.trim().parse().ok()? })
            })
        };
        facts.lines().filter_map(object).collect()
    }

    fn exists(&self) -> bool {
        let mut start_and_next = [self.id - 1, 0];
        // SAFETY: the command reads the first number and writes the second.
        let outcome =
            unsafe { libc::syscall(libc::SYS_bpf, self.get_next_id, &mut start_and_next, 8_usize) };
        outcome == 0 && start_and_next[1] == self.id
    }
}

/// The kernel frees objects in the background, and tells nobody.
#[track_caller]
fn poll_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Returns the objects that it had.
fn kill_and_see_its_objects_go(profiler: &Running) -> Vec<BpfObject> {
    profiler.signal(libc::SIGSTOP);
    let objects = BpfObject::all_of(profiler);
    profiler.signal(libc::SIGKILL);
    poll_until(|| !objects.iter().any(BpfObject::exists));
    objects
}

#[test]
fn a_profiler_that_is_killed_while_it_starts_leaves_nothing_and_the_target_runs_on() {
    let session = Session::new();
    let target = session.start(&workload(&python!("3.13"), "pure.py --wait"));
    let line = format!("record --mode wall -o out.svg -p {}", target.child.0.id());
    for loaded in [1, 8, 16] {
        let profiler = Running(session.unwinder(&line).stderr(Stdio::null()).spawn().unwrap());
        poll_until(|| BpfObject::all_of(&profiler).len() >= loaded);
        kill_and_see_its_objects_go(&profiler);
    }
    assert!(target.run_to_end().starts_with("cpu "));
    assert_eq!(fs::read_dir(session.path("")).unwrap().count(), 0);
}

#[test]
fn a_profiler_that_is_killed_while_it_samples_leaves_nothing_and_its_command_runs_on() {
    let session = Session::new();
    let record = [vec![UNWINDER.into()], words("record --mode wall -o out.svg --")].concat();
    let mut profiler =
        session.start(&[record, workload(&python!("3.13"), "pure.py --wait")].concat());
    assert!(BpfObject::all_of(&profiler.child).iter().all(BpfObject::exists));
    let objects = kill_and_see_its_objects_go(&profiler.child);
    assert!(KINDS.iter().all(|(_, kind)| objects.iter().any(|it| it.get_next_id == *kind)));
    assert!(profiler.run_until_ready().starts_with("cpu "));
    assert_eq!(fs::read_dir(session.path("")).unwrap().count(), 0);
}

#[test]
fn a_target_that_is_killed_before_any_sample_is_read_still_has_its_stacks() {
    let session = Session::new();
    let mut target = session.start(&workload(&python!("3.13"), "killed.py"));
    let profiler = session.watch(&format!("-p {}", target.child.0.id()));
    profiler.signal(libc::SIGSTOP);
    let stdout = target.run_until_ready();
    assert_eq!(target.child.0.wait().unwrap().code(), None);
    profiler.signal(libc::SIGCONT);
    let mut recorded = session.collect(profiler, &stdout).hiding("[incomplete: stack-copy]");
    // All the code is new to the kernel, and the copies of the stack may fill the ring buffer.
    recorded.expected_samples *= recorded.stat("/samples") as f64 / recorded.stat("/taken") as f64;
    recorded.assert_hot_stack(&["<module>", "run", "work", "checksum"]);
}
