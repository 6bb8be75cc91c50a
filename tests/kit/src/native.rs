//! The C libraries that the workloads call, built without frame pointers.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::output;
use crate::cpu::Cpu;
use crate::{cache, checkout};

const FLAGS: &str = "-O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -fno-stack-clash-protection \
                     -fPIC -Wl,-z,lazy -Wl,--build-id -Wl,-rpath,$ORIGIN -L. -pthread";
const BUILDS: [&str; 6] = [
    "-shared -o libtiny.so tiny.c",
    "-shared -o libcases.so cases.c mangled.cc bare_CPU.S -fno-exceptions -fasynchronous-unwind-tables -ltiny -ldl",
    "-shared -o libfirst.so plugin.c -DNAME=first -DFRAME=400",
    "-shared -o libsecond.so plugin.c -DNAME=second -DFRAME=4000",
    "-o program program.c -lcases",
    "-static -o static_program program.c cases.c tiny.c -w",
];

/// The folder that holds them, beside their sources.
pub fn libraries() -> Result<PathBuf> {
    libraries_for(Cpu::HOST)
}

pub fn libraries_for(cpu: Cpu) -> Result<PathBuf> {
    let mut sources: Vec<_> = fs::read_dir(checkout("tests/workloads/native"))?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    sources.sort();
    let mut recipe = DefaultHasher::new();
    (FLAGS, BUILDS, sources.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?).hash(&mut recipe);
    // Checkouts that differ may share the cache.
    cache::provide(&cpu.cache_name(&format!("native-{:x}", recipe.finish())), "", |folder| {
        fs::create_dir_all(folder)?;
        for source in &sources {
            fs::copy(source, folder.join(source.file_name().unwrap_or_default()))?;
        }
        for build in BUILDS {
            output(
                Command::new(cpu.tool("gcc")?)
                    .current_dir(folder)
                    .args(FLAGS.split_whitespace())
                    .args((cpu == Cpu::Aarch64).then_some("-mbranch-protection=standard"))
                    .args(build.replace("CPU", cpu.name()).split(' ')),
            )?;
        }
        Ok(())
    })
}
