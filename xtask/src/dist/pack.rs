//! Makes each kind of package, with that kind's own tool.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use unwinder_testkit::command::output;
use unwinder_testkit::{checkout, packages, pythons};

use super::VERSION;
use super::contents::{Contents, write};

const SUMMARY: &str = "Sampling profiler for CPython, with native and kernel frames";

pub fn tarball(contents: &Contents, out: &Path) -> Result<PathBuf> {
    let (stage, name) = (tempfile::tempdir()?, format!("unwinder-{VERSION}-{ARCH}-linux"));
    contents.copy_to(&stage.path().join(&name))?;
    let file = out.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.current_dir(&stage).args(["--sort=name", "--owner=0", "--group=0", "-czf"]);
    output(tar.arg(&file).arg(name))?;
    Ok(file)
}

pub fn deb(contents: &Contents, out: &Path) -> Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    let at = |relative: &str| stage.path().join(relative);
    let deployed = |name: &str| fs::read_to_string(checkout("deploy").join(name));
    contents.copy_to(&at("usr"))?;
    fs::rename(at("usr/share/zsh/site-functions"), at("usr/share/zsh/vendor-completions"))?;
    let pages = fs::read_dir(at("usr/share/man/man1"))?.flatten().map(|page| page.path());
    output(Command::new("gzip").arg("-9n").args(pages))?;
    let unit = deployed("unwinder.service")?.replace("/usr/local/bin/", "/usr/bin/");
    write(&at("usr/lib/systemd/system/unwinder.service"), unit)?;
    write(&at("etc/unwinder/agent.toml"), deployed("agent.toml")?)?;
    write(&at("DEBIAN/conffiles"), "/etc/unwinder/agent.toml\n")?;
    for script in ["postinst", "prerm"] {
        let source = checkout("deploy/debian").join(script);
        output(Command::new("install").arg(source).arg(at("DEBIAN")))?;
    }
    let architecture = if ARCH == "aarch64" { "arm64" } else { "amd64" };
    let control = format!(
        "Package: unwinder\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: unwinder's maintainers\nSection: devel\nPriority: optional\n\
         Suggests: linux-perf\nDescription: {SUMMARY}\n \
         It needs no frame pointers and no restart, and never pauses the program.\n"
    );
    write(&at("DEBIAN/control"), control)?;
    output(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(stage.path()))?;
    // It may come to hold an exporter's credentials.
    output(Command::new("chmod").arg("600").arg(at("etc/unwinder/agent.toml")))?;
    let file = out.join(format!("unwinder_{VERSION}_{architecture}.deb"));
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", "-Zgzip", "--build"]);
    output(build.arg(stage.path()).arg(&file))?;
    Ok(file)
}

pub fn wheel(contents: &Contents, out: &Path) -> Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    let at = |relative: &str| stage.path().join(format!("unwinder-{VERSION}.{relative}"));
    contents.copy_to(&at("data/data"))?;
    fs::rename(at("data/data/bin"), at("data/scripts"))?;
    let platforms: &[_] =
        if contents.is_static { &["manylinux_2_17", "musllinux_1_1"] } else { &["linux"] };
    let platforms: Vec<_> = platforms.iter().map(|system| format!("{system}_{ARCH}")).collect();
    let tags: String = platforms.iter().map(|it| format!("Tag: py3-none-{it}\n")).collect();
    let facts = format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\n{tags}");
    write(&at("dist-info/WHEEL"), facts)?;
    let metadata = format!(
        "Metadata-Version: 2.1\nName: unwinder\nVersion: {VERSION}\nSummary: {SUMMARY}\n\
         License: {}\nDescription-Content-Type: text/markdown\n\n{}",
        env!("CARGO_PKG_LICENSE"),
        fs::read_to_string(checkout("README.md"))?
    );
    write(&at("dist-info/METADATA"), metadata)?;
    let tools =
        packages::pypi("tools/wheel", &pythons::get("3.13")?.executable, &["wheel==0.45.1"]);
    let mut pack = Command::new(tools?.join("bin/wheel"));
    output(pack.arg("pack").arg(stage.path()).arg("--dest-dir").arg(out))?;
    Ok(out.join(format!("unwinder-{VERSION}-py3-none-{}.whl", platforms.join("."))))
}
