use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use unwinder_testkit::{pythons, skip};

use crate::terminal::Terminal;
use crate::workload::{self, POWERLESS, Workload, eventually, marked, outcome, signal, unwinder};

const SPIN: &str = "spin�]0:owned� (workloads/busy.py";
const BUSY: &str = "busy�]0;owned�";

fn top_of_command(options: &str, folder: &TempDir) -> Option<Command> {
    let python = skip::required(pythons::get("3.13"))?;
    let mut command = unwinder("", &format!("top --interval 100ms {options} --"));
    command.args(python.words()).arg(workload::path("busy.py")).current_dir(folder);
    Some(command)
}

fn first_row(screen: &str) -> &str {
    screen.lines().nth(4).unwrap_or_default()
}

/// The percentages in the row that has `name`.
fn shares(screen: &str, name: &str) -> Vec<f64> {
    let row = screen.lines().find(|line| line.contains(name)).unwrap_or_default();
    row.split(' ').filter_map(|cell| cell.strip_suffix('%')?.parse().ok()).collect()
}

#[test]
fn every_key_works_in_a_terminal() {
    let folder = TempDir::new().unwrap();
    let Some(command) = top_of_command("--frames mixed", &folder) else { return };
    let top = &mut Terminal::run(command);
    top.wait_for(SPIN);
    top.press("f").wait_until(|screen| {
        screen.contains("python frames")
            && matches!(shares(first_row(screen), SPIN)[..], [_, own, _] if own > 90.0)
            && matches!(shares(screen, "outer (")[..], [_, own, total] if own < 5.0 && total > 90.0)
    });
    let line = marked("busy.py", "spin").replace("spin", SPIN) + ")";
    top.press("2").wait_until(|screen| first_row(screen).contains(&line));
    top.press("s").wait_until(|screen| {
        screen.contains("*Total")
            && matches!(shares(first_row(screen), "busy.py")[..], [_, own, all] if own < 5.0 && all > 90.0)
    });
    top.press("/OUTER\r").wait_until(|it| first_row(it).contains("outer") && !it.contains(SPIN));
    top.press("\x1b").wait_for(SPIN);
    top.press("3").wait_until(|screen| screen.contains("TID") && first_row(screen).contains(BUSY));
    top.press("\r").wait_for("python frames, thread ");
    top.press("5").wait_for("�[?1049lnoise");
    top.press("1p").wait_for("PAUSED");
    top.resize(2, 10);
    top.press("j").wait_until(|screen| screen.contains("q quit"));
    top.resize(30, 100);
    top.wait_for("PAUSED");
    top.press("p").wait_until(|screen| screen.contains(SPIN) && !screen.contains("PAUSED"));
    top.press("w").wait_for("Wrote top-");
    let saved = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    assert!(std::fs::read_to_string(saved).unwrap().contains("</html>"));
    assert!(top.is_taken_over());
    assert_eq!(top.press("q").finish().code(), Some(7));
    let received = String::from_utf8_lossy(&top.received);
    assert!(!received.contains("\x1b]0;"));
    let (_, after) = received.split_once("\x1b[?1049l").unwrap();
    let places = ["ready", "noise", "last words", SPIN].map(|it| after.find(it).expect(it));
    assert!(places.is_sorted(), "{after}");
}

#[test]
fn every_end_gives_the_terminal_back() {
    let Some(mut workload) = Workload::start("3.12", "busy.py") else { return };
    let (pid, folder) = (workload.pid(), TempDir::new().unwrap());
    let start = |options: &str| {
        let mut command = unwinder("", &format!("top -p {pid}{options}"));
        command.current_dir(&folder);
        let mut top = Terminal::run(command);
        top.wait_for(SPIN);
        top
    };
    assert!(start("").press("\x03").finish().success());
    for (sent, fatal) in [(libc::SIGTERM, None), (libc::SIGQUIT, Some(libc::SIGQUIT))] {
        let mut top = start("");
        signal(&top.child, sent);
        assert_eq!(top.finish().signal(), fatal);
    }
    let mut top = start(" -o seen.folded");
    top.hang_up();
    assert!(eventually(|| top.child.try_wait().unwrap()).success());
    assert!(std::fs::read_to_string(folder.path().join("seen.folded")).unwrap().contains(";spin"));
    let mut top = start("");
    workload.child.kill().unwrap();
    assert!(top.finish().success() && top.screen().contains(SPIN));
}

#[test]
fn a_refusal_reaches_the_terminal() {
    let mut top = Terminal::run(unwinder(POWERLESS, "top -- true"));
    assert_eq!(top.finish().code(), Some(125));
    assert!(top.screen().contains("run unwinder with sudo"), "{}", top.screen());
    let (status, _, errors) = outcome(unwinder("", "top -o seen.txt -- true"));
    assert!(status == 125 && errors.contains(".folded"), "{errors}");
}

#[test]
fn a_pipe_gets_plain_tables_until_it_closes() {
    let folder = TempDir::new().unwrap();
    let Some(mut command) = top_of_command("--frames python -o seen.folded", &folder) else {
        return;
    };
    let mut top = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(top.stdout.take().unwrap()).lines().map(Result::unwrap);
    let is_hot = |line: &str| matches!(shares(line, SPIN)[..], [_, own, _] if own > 90.0);
    let plain = |line: &String| assert!(!line.contains(char::is_control), "{line:?}");
    assert!(lines.by_ref().inspect(plain).take(20_000).any(|line| is_hot(&line)));
    drop(lines);
    let errors = String::from_utf8(top.wait_with_output().unwrap().stderr).unwrap();
    assert!(errors.contains("Wrote seen.folded") && !errors.contains("error"), "{errors}");
    let folded = std::fs::read_to_string(folder.path().join("seen.folded")).unwrap();
    let outer = marked("busy.py", "outer").replace("outer", "busy.py");
    assert!(folded.contains(&format!("{outer});spin")), "{folded}");
}

#[test]
fn wall_time_shows_the_sleeper_and_who_holds_the_gil() {
    let Some(workload) = Workload::start("3.12", "gil_hog.py") else { return };
    let options = format!("top -p {} --mode wall --frames python --interval 100ms", workload.pid());
    let is_half = |screen: &str, name| matches!(shares(screen, name)[..], [_, _, total] if (45.0..55.0).contains(&total));
    let mut top = Terminal::run(unwinder("", &options));
    top.wait_until(|screen| {
        is_half(screen, " hog (")
            && is_half(screen, " starve (")
            && matches!(shares(screen, "GIL held:")[..], [held] if held > 90.0)
            && screen.contains("Held while others waited: hog")
    });
    assert!(top.press("q").finish().success());
}

#[test]
fn tasks_are_rows_with_async() {
    let Some(workload) = Workload::start("3.12", "serving.py") else { return };
    let options = format!("top --async --mode wall --frames python -p {}", workload.pid());
    let top = &mut Terminal::run(unwinder("", &options));
    top.press("/task:\r").wait_until(|screen| {
        let has_a_share = |name| shares(screen, name).last().is_some_and(|total| *total > 20.0);
        has_a_share("[task: cruncher]") && has_a_share("[task: idler]")
    });
}
