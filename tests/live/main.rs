//! `top`, `dump` and `doctor`, end to end.

mod doctor;
mod dump;
mod terminal;
mod top;
mod workload;
