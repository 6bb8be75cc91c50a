//! The programs that the agent runs itself.

use std::cell::RefCell;
use std::io::Read;
use std::rc::Rc;

use aya::Ebpf;
use aya::maps::Array;
use aya::programs::{Iter, RawTracePoint, RawTracePointRunOptions, TestRun};
use unwinder_common::tables::KERNEL_NAME_SIZE;

use super::Error;
use super::load::program;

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
