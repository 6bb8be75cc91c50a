//! The object's programs: those that the kernel runs, and those that the agent runs itself.

use std::cell::RefCell;
use std::io::Read;
use std::rc::Rc;

use aya::Ebpf;
use aya::maps::Array;
use aya::programs::{Iter, Program, ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun};
use unwinder_common::tables::KERNEL_NAME_SIZE;

use super::{Error, Plan};

/// Each with its tracepoint.
const LIFECYCLE: [(&str, &str); 3] = [
    ("on_fork", "sched_process_fork"),
    ("on_exec", "sched_process_exec"),
    ("on_exit", "sched_process_exit"),
];

fn tracepoints(plan: &Plan) -> impl Iterator<Item = (&'static str, &'static str)> {
    let on_switch = if plan.follows_tasks { "on_async_switch" } else { "on_switch" };
    let waits = [("on_wakeup", "sched_wakeup"), (on_switch, "sched_switch")];
    LIFECYCLE.into_iter().chain(waits.into_iter().filter(|_| plan.records_waits))
}

pub(super) fn on_clock(plan: &Plan) -> &'static str {
    if plan.follows_tasks { "on_async_clock" } else { "on_clock" }
}

/// The verifier is most of the start-up, so it checks the programs side by side.
pub(super) fn verify(bpf: &mut Ebpf, plan: &Plan) -> Result<(), Error> {
    let wanted: Vec<_> = (tracepoints(plan).map(|(name, _)| name))
        .chain([on_clock(plan), "name_address"])
        .chain(plan.records_waits.then_some("on_visit"))
        .collect();
    let load = |name: &'static str, program: &mut Program| {
        match program {
            Program::PerfEvent(program) => program.load(),
            Program::Iter(program) => {
                let types = aya::Btf::from_sys_fs();
                program.load("task", &types.map_err(Error::trying("read the kernel's types"))?)
            }
            other => <&mut RawTracePoint>::try_from(other).and_then(RawTracePoint::load),
        }
        .map_err(|error| refusal(name, error))
    };
    std::thread::scope(|scope| {
        let start = |(name, program): (&str, _)| {
            let name = *wanted.iter().find(|wanted| **wanted == name)?;
            Some(std::thread::Builder::new().spawn_scoped(scope, move || load(name, program)))
        };
        let threads: Vec<_> = bpf.programs_mut().filter_map(start).collect();
        threads.into_iter().try_for_each(|thread| {
            let thread = thread.map_err(Error::trying("start a thread"))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

pub(super) fn attach(bpf: &mut Ebpf, plan: &Plan) -> Result<(), Error> {
    for (name, tracepoint) in tracepoints(plan) {
        program::<RawTracePoint>(bpf, name)?
            .attach(tracepoint)
            .map_err(Error::trying("attach to the scheduler's tracepoints"))?;
    }
    Ok(())
}

/// Every program stays loaded and attached while a clone lives.
#[derive(Clone)]
pub struct Programs(pub(super) Rc<RefCell<Ebpf>>);

impl Programs {
    /// Reading all of /proc/kallsyms would cost as much as ten seconds of sampling.
    pub fn kernel_name(&self, address: u64) -> Option<String> {
        let mut bpf = self.0.borrow_mut();
        let mut options = RawTracePointRunOptions::default();
        options.args[0] = address;
        program::<RawTracePoint>(&mut bpf, "name_address").ok()?.test_run(options).ok()?;
        let name = Array::<_, [u8; KERNEL_NAME_SIZE]>::try_from(bpf.map("KERNEL_NAME")?)
            .ok()?
            .get(&0, 0)
            .ok()?;
        // The module follows after a space.
        let name = String::from_utf8_lossy(name.split(|byte| matches!(byte, 0 | b' ')).next()?);
        // A bare address would tell whoever reads the profile where the kernel lies.
        (!name.starts_with("0x")).then(|| name.into_owned())
    }

    /// Makes the kernel send a record for each waiting thread whose stack it has not walked.
    pub fn look_for_sleepers(&self) -> Result<(), Error> {
        const TO: &str = "list the waiting threads";
        let mut bpf = self.0.borrow_mut();
        let visitor: &mut Iter = program(&mut bpf, "on_visit")?;
        let link =
            visitor.attach().and_then(|link| visitor.take_link(link)).map_err(Error::trying(TO))?;
        let mut tasks = link.into_file().map_err(Error::trying(TO))?;
        tasks.read_to_end(&mut Vec::new()).map(drop).map_err(Error::trying(TO))
    }
}

pub(super) fn program<'a, P>(bpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P, Error>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    let program = bpf.program_mut(name).expect("the embedded object has the program");
    program.try_into().map_err(Error::trying("find a BPF program"))
}

fn refusal(program: &'static str, error: ProgramError) -> Error {
    match error {
        ProgramError::LoadError { verifier_log, .. } if !verifier_log.to_string().is_empty() => {
            Error::Refused { program, log: verifier_log.to_string() }
        }
        error => Error::trying("load a BPF program")(error),
    }
}
