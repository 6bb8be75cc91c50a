//! `record` end to end: real interpreters, the real kernel program, and stacks that are known.

/// The interpreter of that name, or a return from the test.
macro_rules! python {
    ($name:expr) => {
        match unwinder_testkit::skip::required(unwinder_testkit::pythons::get($name)) {
            Some(python) => python,
            None => return,
        }
    };
}

/// The value of something in the required set, or a return from the test.
macro_rules! require {
    ($wanted:expr) => {
        match unwinder_testkit::skip::required($wanted) {
            Some(found) => found,
            None => return,
        }
    };
}

mod asyncio;
mod builds;
mod command_line;
mod containers;
mod generated_code;
mod host;
mod hostile;
mod kills;
mod library;
mod native_frames;
mod processes;
mod python_frames;
mod real_programs;
mod recorded;
mod session;
mod symbols;
mod systemd;
mod waiting;
