//! Continuous profiling, end to end.

mod agent;
mod browser;
mod deploy;
mod durability;
mod export;
mod query;
mod serve;
mod support;
