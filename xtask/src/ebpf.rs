//! Builds the kernel program with stable Rust, and checks the committed objects against their source.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use unwinder_testkit::command::{on_path, output, run};
use unwinder_testkit::cpu::Cpu;
use unwinder_testkit::{cache, checkout};

const LINKER_VERSION: &str = "0.13.0";
const OBJECTS: &str = "unwinder-user/bpf";
const DIGEST: &str = "unwinder-user/bpf/source.crc32";
const SOURCES: [&str; 2] = ["unwinder-common", "unwinder-ebpf"];

#[derive(clap::Args)]
pub struct Args {
    /// Only check that the committed object was built from this source
    #[arg(long)]
    check: bool,
}

pub fn main(args: Args) -> Result<()> {
    if args.check { check() } else { build() }
}

pub fn check() -> Result<()> {
    ensure!(
        fs::read_to_string(checkout(DIGEST))? == source_digest()?,
        "the objects in {OBJECTS} are older than their source: run `cargo xtask ebpf` and commit the result"
    );
    Ok(())
}

pub fn build() -> Result<()> {
    let toolchain = Toolchain::find()?;
    Cpu::ALL.into_iter().try_for_each(|cpu| build_for(cpu, &toolchain))?;
    Ok(fs::write(checkout(DIGEST), source_digest()?)?)
}

fn build_for(cpu: Cpu, toolchain: &Toolchain) -> Result<()> {
    run(&mut toolchain.cargo("build", cpu)?)?;
    let built = checkout("unwinder-ebpf/target/bpfel-unknown-none/release/unwinder-ebpf");
    let stripped = built.with_extension("o");
    let mut strip = Command::new(toolchain.tools().join("rust-objcopy"));
    strip.env("LD_LIBRARY_PATH", toolchain.sysroot.join("lib"));
    run(strip.arg("--strip-debug").arg(built).arg(&stripped))?;
    // Writing the same bytes again would make cargo rebuild the agent.
    let (object, committed) =
        (fs::read(stripped)?, checkout(&format!("{OBJECTS}/{}.o", cpu.name())));
    if fs::read(&committed).ok().as_ref() != Some(&object) {
        fs::write(committed, object)?;
    }
    Ok(())
}

pub fn clippy() -> Result<()> {
    let toolchain = Toolchain::find()?;
    let check = |cpu| run(toolchain.cargo("clippy", cpu)?.args(["--", "--deny", "warnings"]));
    Cpu::ALL.into_iter().try_for_each(check)
}

fn source_digest() -> Result<String> {
    let mut digest = crc32fast::Hasher::new();
    let mut pending: Vec<PathBuf> = SOURCES.iter().map(|source| checkout(source)).collect();
    while let Some(path) = pending.pop() {
        let ending = path.extension().and_then(|ending| ending.to_str());
        if path.is_dir() && !path.ends_with("target") {
            pending.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            pending.sort();
        } else if matches!(ending, Some("rs" | "toml" | "lock")) {
            digest.update(&fs::read(path)?);
        }
    }
    Ok(format!("{:08x}\n", digest.finalize()))
}

pub struct Toolchain {
    sysroot: PathBuf,
    host: String,
    release: String,
    llvm: String,
}

impl Toolchain {
    pub fn find() -> Result<Self> {
        let version = output(Command::new("rustc").arg("-vV"))?;
        let field = |name: &str| {
            let value = version.lines().find_map(|line| line.strip_prefix(name));
            value.map(str::to_owned).with_context(|| format!("rustc does not tell its {name}"))
        };
        Ok(Self {
            sysroot: output(Command::new("rustc").args(["--print", "sysroot"]))?.trim().into(),
            host: field("host: ")?,
            release: field("release: ")?,
            llvm: field("LLVM version: ")?.split('.').take(1).collect(),
        })
    }

    /// The folder of the linker and the other programs that come with rustc.
    pub fn tools(&self) -> PathBuf {
        self.sysroot.join("lib/rustlib").join(&self.host).join("bin")
    }

    /// Lets `cargo` build the standard library, which is an unstable feature of it.
    pub fn allow_build_std(&self, cargo: &mut Command) -> Result<()> {
        cargo
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", self.library_source()?);
        Ok(())
    }

    fn cargo(&self, verb: &str, cpu: Cpu) -> Result<Command> {
        let (library, linker) = (self.library_source()?, self.linker()?);
        let home = std::env::var("HOME").unwrap_or_default();
        let cargo_home = std::env::var("CARGO_HOME").unwrap_or(format!("{home}/.cargo"));
        let flags = [
            // It picks only aya's own types for registers, which the program does not use.
            "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
            "-Cdebuginfo=2".to_owned(),
            "-Ctarget-cpu=v3".to_owned(),
            "-Clink-arg=--btf".to_owned(),
            format!("-Clinker={}", linker.display()),
            format!("--remap-path-prefix={}=/rust", library.display()),
            format!("--remap-path-prefix={cargo_home}/registry/src=/crates"),
            format!("--remap-path-prefix={}=", checkout("").display()),
        ];
        let mut cargo = Command::new("cargo");
        cargo.current_dir(checkout("unwinder-ebpf")).env_remove("CARGO_TARGET_DIR");
        cargo.args([verb, "--release", "--target", "bpfel-unknown-none", "-Zbuild-std=core"]);
        cargo.args((cpu == Cpu::Aarch64).then_some("--features=aarch64"));
        // No `core` is shipped for BPF.
        self.allow_build_std(&mut cargo)?;
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        Ok(cargo)
    }

    /// The source of `core`: rustup's, else conda-forge's.
    fn library_source(&self) -> Result<PathBuf> {
        const LIBRARY: &str = "lib/rustlib/src/rust/library";
        if self.sysroot.join(LIBRARY).exists() {
            return Ok(self.sysroot.join(LIBRARY));
        }
        let Ok(micromamba) = on_path("micromamba") else {
            run(Command::new("rustup").args(["component", "add", "rust-src"]))?;
            return Ok(self.sysroot.join(LIBRARY));
        };
        let package = format!("rust-src={}", self.release);
        let prefix =
            cache::provide(&format!("tools/rust-src-{}", self.release), &package, |prefix| {
                let mut create = Command::new(micromamba);
                create.args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--no-deps",
                    "--channel",
                    "conda-forge",
                ]);
                output(create.arg("--prefix").arg(prefix).arg(&package)).map(drop)
            })?;
        Ok(prefix.join(LIBRARY))
    }

    /// bpf-linker, linked to rustc's own LLVM.
    fn linker(&self) -> Result<PathBuf> {
        let recipe = format!("{LINKER_VERSION} {}", self.release);
        let root = cache::provide("tools/bpf-linker", &recipe, |root| {
            self.link_llvm(&root.join("llvm/lib"))?;
            let mut install = Command::new("cargo");
            install.args([
                "install",
                &format!("bpf-linker@{LINKER_VERSION}"),
                "--locked",
                "--debug",
            ]);
            install.args(["--no-default-features", "--features", &format!("llvm-{}", self.llvm)]);
            run(install.arg("--root").arg(root).env("LLVM_PREFIX", root.join("llvm")))
        })?;
        Ok(root.join("bin/bpf-linker"))
    }

    fn link_llvm(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        for entry in fs::read_dir(self.sysroot.join("lib"))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with("libLLVM.so.") {
                std::os::unix::fs::symlink(entry.path(), folder.join(entry.file_name()))?;
                return Ok(std::os::unix::fs::symlink(entry.path(), folder.join("libLLVM.so"))?);
            }
        }
        bail!("this rustc has no shared LLVM: use a toolchain from rustup")
    }
}
