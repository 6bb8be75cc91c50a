//! Records a process, draws its flame graph, and lists the Python lines that cost the most.
//!
//!     cargo build --example hottest_lines && sudo target/debug/examples/hottest_lines PID

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use unwinder::{Format, FrameKind, Recorder};

fn main() -> Result<(), Box<dyn Error>> {
    let pid = std::env::args().nth(1).ok_or("give the pid of a Python process")?.parse()?;
    for (samples, line) in hottest_lines(pid, Path::new("flame.svg"))?.iter().take(10) {
        println!("{samples:6} {}", line.escape_debug());
    }
    Ok(())
}

pub fn hottest_lines(pid: u32, picture: &Path) -> Result<Vec<(u64, String)>, Box<dyn Error>> {
    let profile = Recorder::new(pid).rate(499).record(Duration::from_secs(2))?;
    profile.write(Format::Svg, File::create(picture)?)?;

    // Time in C and in the kernel counts for the Python line that called it.
    let mut by_line = HashMap::new();
    for stack in profile.stacks() {
        if let Some(frame) = stack.frames().rfind(|frame| frame.kind() == FrameKind::Python) {
            let (file, line) = (frame.file().unwrap_or("?"), frame.line().unwrap_or(0));
            *by_line.entry(format!("{} {file}:{line}", frame.name())).or_default() +=
                stack.samples();
        }
    }
    let mut lines: Vec<_> = by_line.into_iter().map(|(line, samples)| (samples, line)).collect();
    lines.sort_by(|a, b| b.cmp(a));
    Ok(lines)
}
