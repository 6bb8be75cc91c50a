//! `report`, `diff`, `compare` and the formats, through the command line and in outside readers.

mod bad_input;
mod compare_files;
mod compare_live;
mod diff;
mod help;
mod outputs;
mod page;
mod readers;
mod report;
mod scratch;
mod views;
