//! Prepares the command to record, as the user who called sudo.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Resource, Rlimit};

use super::failure::Failure;

/// The last folder is where NixOS keeps its programs.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";

/// The user who called sudo.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub user: u32,
    pub group: u32,
}

impl Caller {
    pub fn find(as_root: bool) -> Option<Self> {
        let id = |variable| std::env::var(variable).ok()?.parse().ok();
        let caller = Self { user: id("SUDO_UID")?, group: id("SUDO_GID")? };
        (!as_root && rustix::process::geteuid().is_root() && caller.user != 0).then_some(caller)
    }

    pub fn ids(self) -> (u32, u32) {
        (self.user, self.group)
    }

    /// The name and the home folder.
    fn account(self) -> Option<(String, String)> {
        let entry = look_up("getent", &["passwd", &self.user.to_string()])?;
        let fields: Vec<_> = entry.split(':').collect();
        Some((fields[0].to_owned(), (*fields.get(5)?).to_owned()))
    }

    fn groups(name: &str) -> Vec<u32> {
        let listed = look_up("id", &["-G", "--", name]).unwrap_or_default();
        listed.split_whitespace().filter_map(|id| id.parse().ok()).collect()
    }
}

/// Asks one of the system's programs, as a static build cannot reach LDAP and its kind.
fn look_up(program: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    let output = command.args(arguments).env("PATH", SYSTEM_PATH).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// `open_files` is the limit from before the agent raised its own.
pub fn prepare(words: &[OsString], caller: Option<Caller>, open_files: Rlimit) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let mut groups = Vec::new();
    if let Some((name, home)) = caller.and_then(Caller::account) {
        command.env("HOME", home).env("USER", &name).env("LOGNAME", &name);
        groups = Caller::groups(&name);
    }
    let become_caller = move || {
        rustix::process::setrlimit(Resource::Nofile, open_files)?;
        let Some(Caller { user, group }) = caller else { return Ok(()) };
        // SAFETY: `groups` holds as many ids as is said.
        let failed = unsafe {
            libc::setgroups(groups.len(), groups.as_ptr()) < 0
                || libc::setgid(group) < 0
                || libc::setuid(user) < 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(become_caller) };
    command
}

/// Refuses a command that is not there before anything is loaded.
pub fn check(program: &OsStr) -> Result<(), Failure> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let exists = match program.as_bytes().contains(&b'/') {
        true => Path::new(program).exists(),
        false => std::env::split_paths(&path).any(|folder| folder.join(program).is_file()),
    };
    if exists { Ok(()) } else { Err(refusal(program, &io::ErrorKind::NotFound.into())) }
}

pub fn refusal(program: &OsStr, error: &io::Error) -> Failure {
    let program = program.display();
    if error.kind() != io::ErrorKind::NotFound {
        return Failure::new(
            126,
            format!("cannot run {program}: {error}"),
            "check that it is executable, or put its interpreter before it",
        );
    }
    let remedy = match std::env::var_os("SUDO_UID") {
        Some(_) => {
            format!("sudo has its own PATH: give the full path, as in `-- \"$(which {program})\"`")
        }
        None => "check its name, or give its full path".to_owned(),
    };
    Failure::new(127, format!("there is no command {program}"), remedy)
}
