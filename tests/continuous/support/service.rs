//! A Python service for an agent to sample.

use std::path::PathBuf;
use std::process::Command;

use unwinder_testkit::{checkout, pythons, skip};

use super::Program;

pub fn python() -> anyhow::Result<PathBuf> {
    Ok(pythons::get("3.13")?.executable)
}

pub struct Service(pub Program);

impl Service {
    pub fn start(name: &str) -> Option<Self> {
        let mut command = Command::new(skip::required(python())?);
        command.arg(checkout("tests/continuous/workloads/service.py")).arg("--password=hunter2");
        command.env("OTEL_SERVICE_NAME", name).env("DATABASE_PASSWORD", "hunter2");
        let mut program = Program::start(command);
        program.wait_for("ready");
        Some(Self(program))
    }

    pub fn start_as_nobody(name: &str) -> Option<Self> {
        let mut service = Self::start(name)?;
        service.0.tell("become_nobody");
        service.0.wait_for("nobody");
        Some(service)
    }
}
