//! Reads perf.data through `perf script`, so that its stacks are unwound and named as perf does it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::program::{self, Error, Perf};
use crate::formats::{self, Fault, Input, ReadError};
use crate::profile::Profile;

/// perf's own default is 127.
const DEEPEST_STACK: &str = "8192";
/// A file that was written to a pipe has a short header, with no sizes in it.
const FULL_HEADER: u64 = 104;

impl Perf {
    pub fn read(&self, data: &Path) -> Result<Profile, Error> {
        script(program::command(), data)
    }

    /// For data that is not a plain file, since perf needs to seek in it.
    pub fn read_stream(&self, data: &mut dyn Read) -> Result<Profile, Error> {
        let mut copy = tempfile::NamedTempFile::new()?;
        io::copy(data, &mut copy).map_err(|error| ReadError::from(Fault::from(error)))?;
        self.read(copy.path())
    }
}

pub(super) fn script(mut perf: Command, data: &Path) -> Result<Profile, Error> {
    check_length(&File::open(data)?).map_err(ReadError::from)?;
    let mut complaints = tempfile::tempfile()?;
    perf.args(["script", "--force", "--no-inline", "--show-lost-events", "-F", "+pid"]);
    perf.args(["--max-stack", DEEPEST_STACK, "-i"]).arg(Path::new(".").join(data));
    let mut child = perf.stdout(Stdio::piped()).stderr(complaints.try_clone()?).spawn()?;
    let outcome = formats::read(child.stdout.take().expect("it is piped"));
    let gave_up = outcome.as_ref().is_err_and(|error| !matches!(error.fault, Fault::Empty));
    if gave_up {
        child.kill()?;
    }
    if !child.wait()?.success() && !gave_up {
        let mut said = Vec::new();
        complaints.rewind().and_then(|()| complaints.read_to_end(&mut said))?;
        return Err(Error::failed("script", &said));
    }
    match outcome? {
        Input::PerfScript(profile) => Ok(profile),
        _ => Err(Error::failed("script", b"it printed no samples of a known form")),
    }
}

/// perf passes over a missing end in silence.
pub(super) fn check_length(data: &File) -> Result<(), Fault> {
    let length = data.metadata()?.len();
    let cut = || Fault::Damaged(format!("it ends at byte {length}, before its last sample"));
    let number = |offset| {
        let mut bytes = [0; 8];
        data.read_exact_at(&mut bytes, offset)
            .map(|()| u64::from_le_bytes(bytes))
            .map_err(|_| cut())
    };
    if number(8)? != FULL_HEADER {
        return Ok(());
    }
    match (number(40)?, number(48)?) {
        (_, 0) => Err(Fault::Damaged("perf was stopped before it could finish it".into())),
        (start, size) if start.saturating_add(size) > length => Err(cut()),
        _ => Ok(()),
    }
}
