//! Debian's interpreters, and builds that are made from released ones in seconds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::{Python, get};
use crate::command::output;
use crate::{cache, packages};

const MAIN: &str = "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }";
const DLOPEN_MAIN: &str = r#"#include <dlfcn.h>
int main(int n, char **words) {
    int (*run)(int, char **) = dlsym(dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
    return run(n, words);
}"#;
const LIBRARY: &str = "libpython3.14.so.1.0";

pub(super) fn make(name: &str) -> Result<Python> {
    let made = |base: &Python, make: &dyn Fn(&Path) -> Result<()>| -> Result<Python> {
        let folder =
            cache::provide(&format!("pythons/{name}"), &base.print("sys.version")?, |folder| {
                fs::create_dir_all(folder)?;
                make(&folder.join("python"))
            })?;
        let home = Some(base.print("sys.base_prefix")?.into());
        Ok(Python { name: name.to_owned(), executable: folder.join("python"), home })
    };
    let library =
        |base: &Python| Ok::<_, anyhow::Error>(Path::new(&base.config("LIBDIR")?).join(LIBRARY));
    if let Some(unstripped) = name.strip_suffix("-stripped") {
        let base = get(unstripped)?;
        return made(&base, &|out| strip(&base.executable, out, "--strip-all"));
    }
    match name {
        "debian" => {
            ensure!(Path::new("/etc/debian_version").exists(), "this is not Debian");
            Ok(Python::at(name, Path::new("/usr/bin/python3").canonicalize()?))
        }
        "debian-debug" => {
            let version = get("debian")?.config("VERSION")?;
            let root = packages::debian(
                "pythons/debian-debug-packages",
                &[&format!("python{version}-dbg"), &format!("libpython{version}-dbg")],
            )?;
            made(&get("debian")?, &|out| {
                Ok(fs::copy(root.join(format!("usr/bin/python{version}d")), out).map(drop)?)
            })
        }
        "3.14-shared" => {
            let base = get("3.14")?;
            made(&base, &|out| link_shared(&library(&base)?, out))
        }
        "3.14-dlopen" => {
            let base = get("3.14")?;
            let define = format!("-DLIBRARY=\"{}\"", library(&base)?.display());
            made(&base, &|out| compile(DLOPEN_MAIN, out, &[&define, "-ldl"]))
        }
        "3.14-bolt" => {
            let base = get("3.14")?;
            made(&base, &|out| bolt(&base.executable, out))
        }
        "3.14-shared-bolt" => {
            let base = get("3.14")?;
            made(&base, &|out| {
                bolt(&library(&base)?, &out.with_file_name(LIBRARY))?;
                link_shared(&out.with_file_name(LIBRARY), out)
            })
        }
        "debian-bolt-relocated" => made(&get("debian")?, &link_and_bolt_debians),
        _ => bail!("no build has that name"),
    }
}

fn compile(source: &str, out: &Path, arguments: &[&str]) -> Result<()> {
    fs::write(out.with_extension("c"), source)?;
    output(
        Command::new("cc")
            .args(["-O2", "-o"])
            .arg(out)
            .arg(out.with_extension("c"))
            .args(arguments),
    )
    .map(drop)
}

fn link_shared(library: &Path, out: &Path) -> Result<()> {
    let search = format!("-Wl,-rpath,{}", library.parent().context("no folder")?.display());
    compile(MAIN, out, &[&library.to_string_lossy(), &search])
}

/// With relocations, as CPython's own `--enable-bolt` links it.
fn link_and_bolt_debians(out: &Path) -> Result<()> {
    let version = get("debian")?.config("VERSION")?;
    let root = packages::debian(
        "pythons/debian-static-packages",
        &[&format!("libpython{version}-dev"), "libexpat1-dev", "zlib1g-dev"],
    )?;
    let archive = root.join(format!(
        "usr/lib/python{version}/config-{version}-x86_64-linux-gnu/libpython{version}.a"
    ));
    let linked = out.with_file_name("linked");
    let whole = [
        "-no-pie",
        "-rdynamic",
        "-Wl,-q",
        "-Wl,--whole-archive",
        &archive.to_string_lossy(),
        "-Wl,--no-whole-archive",
    ];
    compile(MAIN, &linked, &[&whole[..], &["-lm", "-l:libz.so.1", "-l:libexpat.so.1"]].concat())?;
    bolt(&linked, out)
}

fn llvm_tool(name: &str) -> Result<Command> {
    let root: PathBuf = packages::debian("tools/bolt", &["bolt-22", "llvm-22"])?;
    let mut tool = Command::new(root.join("usr/lib/llvm-22/bin").join(name));
    tool.env("LD_LIBRARY_PATH", root.join("usr/lib/x86_64-linux-gnu"));
    Ok(tool)
}

/// GNU strip breaks a file whose program headers BOLT has moved.
fn strip(file: &Path, out: &Path, how: &str) -> Result<()> {
    output(llvm_tool("llvm-objcopy")?.args([how, "--keep-file-symbols"]).arg(file).arg(out))
        .map(drop)
}

/// Splits functions at random, so that hot code lands in each of their parts.
pub(super) fn bolt(file: &Path, out: &Path) -> Result<()> {
    let mut bolt = llvm_tool("llvm-bolt")?;
    bolt.arg(file).arg("-o").arg(out).args(["--lite=0", "-split-functions", "-split-all-cold"]);
    bolt.args(["-split-strategy=random2", "-reorder-blocks=reverse"]);
    output(bolt.arg("--skip-funcs=_PyEval_EvalFrameDefault.*,sre_ucs[124]_match.*")).map(drop)
}
