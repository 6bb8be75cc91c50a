//! Sizes, loads and attaches the kernel program.

use std::cell::RefCell;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use aya::programs::PerfEvent;
use aya::{EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use rustix::thread::{CapabilitySet, UnshareFlags};
use unwinder_common::tables::{Settings, WAIT_WINDOW, scope};

use super::programs::{self, program};
use super::tables::{Capacity, Plain};
use super::{Cpus, Error, Programs, Records, Tables, btf, cpus};

#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/aarch64.o");
#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/x86_64.o");
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The processes given to [`Tables::add_target`].
    Listed,
    Cgroup(u64),
    Host,
}

pub struct Plan {
    pub scope: Scope,
    pub follow_children: bool,
    pub rate: u32,
    pub records_waits: bool,
    pub reads_gil: bool,
    pub follows_tasks: bool,
}

/// Dropping the parts unloads everything.
pub struct Kernel {
    pub records: Records,
    pub tables: Tables,
    pub cpus: Cpus,
    pub programs: Programs,
}

pub fn load(plan: &Plan) -> Result<Kernel, Error> {
    check_privileges()?;
    let cpu_count =
        aya::util::nr_cpus().map_err(|(_, error)| Error::trying("count the CPUs")(error))? as u32;
    let capacity = match plan.scope {
        Scope::Listed => Capacity { processes: 16_384, rule_parts: 2048 },
        Scope::Cgroup(_) | Scope::Host => Capacity { processes: 32_768, rule_parts: 6144 },
    };
    // Room for a quarter of a second of 1 KiB samples from each CPU. A quarter full wakes the agent.
    let ring_bytes = (u64::from(cpu_count) * u64::from(plan.rate) * 256)
        .clamp(4 << 20, 32 << 20)
        .next_power_of_two();
    let namespace = std::fs::metadata("/proc/self/ns/pid")
        .map_err(Error::trying("find the pid namespace"))?
        .ino();
    let (scope, cgroup) = match plan.scope {
        Scope::Listed => (scope::LISTED, 0),
        Scope::Cgroup(id) => (scope::CGROUP, id),
        Scope::Host => (scope::HOST, 0),
    };
    let period = cpus::period(plan.rate)?;
    let settings = Plain(Settings {
        cgroup,
        wake_at: ring_bytes / 4,
        copy_until: ring_bytes / 4 * 3,
        period,
        scope,
        follow_children: plan.follow_children.into(),
        pid_namespace: if namespace == HOST_PID_NAMESPACE { 0 } else { namespace as u32 },
        // As many as a quarter of the rate.
        walks_per_window: if plan.records_waits {
            (u64::from(plan.rate) * WAIT_WINDOW / 4_000_000_000).max(4) as u32
        } else {
            0
        },
        reads_gil: plan.reads_gil.into(),
        address_bits: unwinder_common::arch::address_bits(),
        offsets: btf::kernel_offsets()?,
    });
    let is_logging = log::log_enabled!(target: "unwinder_ebpf", log::Level::Debug);
    let log_level = if is_logging { u8::MAX } else { 0 };
    let mut bpf = loader_without_btf()
        .verifier_log_level(VerifierLogLevel::DEBUG)
        .override_global("SETTINGS", &settings, true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("RECORDS", ring_bytes as u32)
        .map_max_entries("WORKSPACES", cpu_count)
        .map_max_entries("TARGETS", capacity.processes)
        .map_max_entries("IMAGES", capacity.processes / 2)
        .map_max_entries("RULES", capacity.rule_parts)
        .map_max_entries("WAITERS", if plan.records_waits { capacity.processes * 2 } else { 1 })
        .map_max_entries(
            "TASK_LAYOUTS",
            if plan.follows_tasks { capacity.processes / 4 } else { 1 },
        )
        .map_max_entries("TASK_WALKS", if plan.follows_tasks { cpu_count } else { 1 })
        .map_max_entries("MAPPINGS", 1 << 18)
        .load(OBJECT)
        .map_err(Error::trying("create the BPF maps"))?;
    let logger = is_logging
        .then(|| EbpfLogger::init(&mut bpf))
        .transpose()
        .map_err(Error::trying("read the BPF log"))?;
    programs::verify(&mut bpf, plan)?;
    programs::attach(&mut bpf, plan)?;
    let on_clock: &mut PerfEvent = program(&mut bpf, programs::on_clock(plan))?;
    let on_clock =
        on_clock.fd().map_err(Error::trying("keep the program"))?.as_fd().try_clone_to_owned();
    let cpus = Cpus::open(on_clock.map_err(Error::trying("keep the program"))?, cpu_count, period)?;
    let records = Records::new(&mut bpf, logger)?;
    let tables = Tables::new(&mut bpf, capacity)?;
    Ok(Kernel { records, tables, cpus, programs: Programs(Rc::new(RefCell::new(bpf))) })
}

/// aya's constructor parses all of the kernel's BTF, which the object does not need and which
/// would be most of the start-up. A thread whose root is a folder without /sys finds none.
fn loader_without_btf<'a>() -> EbpfLoader<'a> {
    let construct = || {
        // SAFETY: only the root and working folder are unshared, which no other code relies on.
        let _ = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }
            .and_then(|()| rustix::process::chroot("/proc"));
        EbpfLoader::new()
    };
    let mut loader = std::thread::scope(|scope| scope.spawn(construct).join()).unwrap_or_default();
    loader.btf(None);
    loader
}

fn check_privileges() -> Result<(), Error> {
    let held = rustix::thread::capabilities(None)
        .map_err(Error::trying("read the capabilities"))?
        .effective;
    let is_enough = held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    if is_enough { Ok(()) } else { Err(Error::NotPermitted) }
}
