//! An emulated machine with no network, which can read this one's files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use unwinder_testkit::command::output;
use unwinder_testkit::cpu::Cpu;
use unwinder_testkit::{cache, packages};

use super::debian_suite::Suite;
use super::guest_kernel::Kernel;

/// On the kernel's command line. The tests of `--all` refuse to run without it.
const MARK: &str = "unwinder.guest";
const PID_FILE: &str = "pid";
/// The programs that the tests run, for a guest that cannot run this machine's.
const SYSTEM: [&str; 8] = [
    "busybox-static",
    "coreutils",
    "dash",
    "findutils",
    "libgcc-s1",
    "libstdc++6",
    "python3",
    "util-linux",
];

pub struct Guest {
    cpu: Cpu,
    tools: PathBuf,
    kernel: PathBuf,
    /// Laid over this machine's files.
    system: Option<PathBuf>,
}

impl Guest {
    pub fn fetch(cpu: Cpu, kernel: Kernel, release: &str) -> Result<Self> {
        let tools = match cpu {
            Cpu::X86_64 => packages::debian("tools/qemu", &["qemu-system-x86", "busybox-static"])?,
            Cpu::Aarch64 => packages::debian("tools/qemu-arm", &["qemu-system-arm"])?,
        };
        let name = cpu.cache_name(&format!("systems/{release}"));
        let unpack =
            |root: &Path| Suite::open(release, cpu)?.unpack_with_dependencies(&SYSTEM, root);
        let system = (cpu != Cpu::HOST).then(|| cache::provide(&name, &SYSTEM.join(" "), unpack));
        Ok(Self { cpu, tools, kernel: kernel.fetch(cpu)?, system: system.transpose()? })
    }

    /// Boots it to run `script`, with the console on standard output.
    pub fn command(&self, script: &str, scratch: &Path, minutes: u32) -> Result<Command> {
        let (machine, console) = match self.cpu {
            Cpu::X86_64 => ("-cpu Nehalem -smp 2", "ttyS0"),
            // Its clock counts instructions, 2 ns each, so no load on this machine can skew a test.
            // QEMU's own way of signing pointers is far cheaper to emulate than Arm's.
            Cpu::Aarch64 => ("-machine virt -cpu max,pauth-impdef=on -icount 1", "ttyAMA0"),
        };
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", &format!("{minutes}m")]);
        qemu.arg(self.tools.join(format!("usr/bin/qemu-system-{}", self.cpu.name())));
        let at = |path: &str| self.tools.join(path).display().to_string();
        let libraries = format!("lib/{}-linux-gnu", Cpu::HOST.name());
        qemu.env("LD_LIBRARY_PATH", [at(&format!("usr/{libraries}")), at(&libraries)].join(":"));
        qemu.env("QEMU_MODULE_DIR", at(&format!("usr/{libraries}/qemu")));
        qemu.args(["-L", &at("usr/share/seabios"), "-L", &at("usr/share/qemu")]);
        qemu.args("-nodefaults -no-reboot -nic none -display none -serial stdio".split(' '));
        qemu.args("-accel tcg -m 3G".split(' ')).args(machine.split(' '));
        let system = self.system.as_deref().map(|system| ("system", system));
        for (tag, path) in [("host", Path::new("/"))].into_iter().chain(system) {
            let options = "security_model=none,readonly=on,multidevs=remap";
            qemu.args([
                "-virtfs",
                &format!("local,path={},mount_tag={tag},{options}", path.display()),
            ]);
        }
        qemu.args(["-append", &format!("console={console} quiet panic=-1 mitigations=off {MARK}")]);
        qemu.arg("-pidfile").arg(scratch.join(PID_FILE));
        qemu.arg("-kernel").arg(self.kernel.join("vmlinuz"));
        qemu.arg("-initrd").arg(self.pack_initrd(scratch, script)?);
        Ok(qemu)
    }

    fn pack_initrd(&self, scratch: &Path, script: &str) -> Result<PathBuf> {
        let root = scratch.join("root");
        fs::create_dir_all(root.join("bin"))?;
        if self.system.is_some() {
            fs::create_dir(root.join("system"))?;
        }
        fs::copy(busybox(self.system.as_ref().unwrap_or(&self.tools))?, root.join("bin/busybox"))?;
        output(Command::new("cp").arg("-r").arg(self.kernel.join("modules")).arg(&root))?;
        fs::write(root.join("tests"), script)?;
        fs::write(root.join("init"), include_str!("init.sh"))?;
        fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
        let packer = busybox(&packages::debian("tools/busybox", &["busybox-static"])?)?;
        let pack = r#"find . | "$0" cpio -o -H newc > ../initrd"#;
        output(Command::new("sh").args(["-c", pack]).arg(packer).current_dir(root))?;
        Ok(scratch.join("initrd"))
    }
}

/// Takes the CPUs from the guest that runs in `scratch` for a while, as a busy hypervisor does.
pub fn pause(scratch: &Path) -> Result<()> {
    let pid = fs::read_to_string(scratch.join(PID_FILE))?.trim().parse()?;
    let qemu = Pid::from_raw(pid).context("QEMU gave no pid")?;
    // The pause is meant for the guest's work, not for its writing to the console.
    std::thread::sleep(Duration::from_millis(100));
    kill_process(qemu, Signal::STOP)?;
    std::thread::sleep(Duration::from_millis(500));
    Ok(kill_process(qemu, Signal::CONT)?)
}

fn busybox(root: &Path) -> Result<PathBuf> {
    let mut places = ["bin/busybox", "usr/bin/busybox"].into_iter().map(|place| root.join(place));
    places.find(|place| place.exists()).context("no busybox")
}
