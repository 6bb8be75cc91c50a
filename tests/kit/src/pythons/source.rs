//! Builds that take minutes, from Debian's source of CPython.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Python, derived};
use crate::command::{output, run};
use crate::{cache, packages};

pub(super) fn find(name: &str) -> Result<Python> {
    let prefix = cache::existing(&format!("pythons/{name}"))
        .context("run `cargo xtask pythons --from-source`")?;
    Ok(Python::at(name, prefix.join("bin/python3")))
}

pub fn build(name: &str) -> Result<()> {
    let source = packages::debian_source("python3.13", "trixie")?;
    let make = |prefix: &Path| {
        let folder = tempfile::tempdir()?;
        let mut configure = Command::new(source.join("configure"));
        configure.current_dir(&folder).arg(format!("--prefix={}", prefix.display()));
        configure.args(["--disable-test-modules", "--without-ensurepip", "OPT=-O1 -DNDEBUG"]);
        if name.ends_with("musl") {
            // pkg-config would offer glibc's libraries.
            configure
                .arg(format!("CC={}", packages::musl_compiler()?.display()))
                .arg("--with-pkg-config=no");
        } else {
            let flags = format!("LDFLAGS=-Wl,-q -Wl,-rpath,{}/lib", prefix.display());
            configure.args(["--enable-shared", &flags, "CFLAGS=-fno-reorder-blocks-and-partition"]);
        }
        output(&mut configure)?;
        let jobs = std::thread::available_parallelism()?.to_string();
        output(Command::new("make").current_dir(&folder).args(["-j", &jobs]))?;
        output(Command::new("make").current_dir(&folder).args(["install", "COMPILEALL_OPTS=-h"]))?;
        if name.contains("bolt") {
            let library = prefix.join("lib/libpython3.13.so.1.0");
            derived::bolt(&library, &folder.path().join("bolted"))?;
            fs::remove_file(&library)?;
            fs::copy(folder.path().join("bolted"), library)?;
        }
        run(Command::new(prefix.join("bin/python3")).arg("--version"))
    };
    cache::provide(&format!("pythons/{name}"), "-O1", make).map(drop)
}
