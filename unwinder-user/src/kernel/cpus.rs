//! Each CPU's clock and side band.
//!
//! A clock that follows a task never fires in one that lives for less than a period, so each CPU
//! has one, and the program returns at once for a task that is not a target.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::ioctls;

use super::side_band::SideBand;
use super::{Error, Event, HIGHEST_UPSTREAM_PARANOIA, setting};

/// The kernel makes no timer shorter than 10 µs.
const HIGHEST_RATE: u32 = 100_000;

struct Cpu {
    side_band: SideBand,
    clock: Option<File>,
    /// The clock's count at the last check.
    ticks: u64,
}

pub struct Cpus {
    program: OwnedFd,
    period: u64,
    is_sampling: bool,
    /// `None` for one that is offline.
    cpus: Vec<Option<Cpu>>,
}

/// In nanoseconds, if the kernel allows the rate.
pub(super) fn period(rate: u32) -> Result<u64, Error> {
    let limit = setting("perf_event_max_sample_rate").unwrap_or(HIGHEST_RATE).min(HIGHEST_RATE);
    if rate > limit {
        return Err(Error::RateTooHigh(limit));
    }
    Ok(1_000_000_000 / u64::from(rate))
}

impl Cpus {
    pub(super) fn open(program: OwnedFd, count: u32, period: u64) -> Result<Self, Error> {
        let mut cpus =
            Self { program, period, is_sampling: false, cpus: (0..count).map(|_| None).collect() };
        cpus.follow_hotplug()?;
        Ok(cpus)
    }

    pub fn start_clocks(&mut self) -> Result<(), Error> {
        self.is_sampling = true;
        self.follow_hotplug().map(drop)
    }

    pub fn stop_clocks(&mut self) {
        self.is_sampling = false;
        self.cpus.iter_mut().flatten().for_each(|cpu| cpu.clock = None);
    }

    /// Opens what is missing, and says whether events may have gone unseen on a CPU.
    pub fn follow_hotplug(&mut self) -> Result<bool, Error> {
        let mut was_blind = false;
        for number in 0..self.cpus.len() {
            // A CPU's events stop for good when it goes offline.
            let mut cpu =
                self.cpus[number].take().and_then(|mut cpu| cpu.is_ticking().then_some(cpu));
            was_blind |= cpu.is_none() && self.is_sampling && is_online(number);
            match self.complete(&mut cpu, number) {
                Err(error) if error.raw_os_error() != Some(libc::ENODEV) => {
                    return Err(explain(error));
                }
                _ => self.cpus[number] = cpu,
            }
        }
        Ok(was_blind)
    }

    fn complete(&self, cpu: &mut Option<Cpu>, number: usize) -> io::Result<()> {
        let cpu = match cpu {
            Some(cpu) => cpu,
            None => cpu.insert(Cpu {
                side_band: SideBand::open(number, self.cpus.len())?,
                clock: None,
                ticks: 0,
            }),
        };
        if self.is_sampling && cpu.clock.is_none() {
            let mut attributes = software_event(perf::PERF_COUNT_SW_CPU_CLOCK);
            attributes.__bindgen_anon_1.sample_period = self.period;
            attributes.set_exclude_idle(1);
            let clock = open_event(&mut attributes, number)?;
            // SAFETY: both descriptors are open.
            if unsafe { ioctls::SET_BPF(clock.as_raw_fd(), self.program.as_raw_fd() as u32) } < 0 {
                return Err(io::Error::last_os_error());
            }
            (cpu.clock, cpu.ticks) = (Some(clock.into()), 0);
        }
        Ok(())
    }

    /// Each is readable when there are events.
    pub fn side_bands(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.iter().flatten().map(|cpu| cpu.side_band.as_fd())
    }

    /// Adds the new events, in no order.
    pub fn read_events(&mut self, events: &mut impl Extend<Event>) {
        self.cpus.iter_mut().flatten().for_each(|cpu| cpu.side_band.read(events));
    }
}

impl Cpu {
    fn is_ticking(&mut self) -> bool {
        let Some(clock) = &mut self.clock else { return true };
        let mut count = [0; 8];
        clock.read_exact(&mut count).is_ok()
            && std::mem::replace(&mut self.ticks, u64::from_ne_bytes(count)) != self.ticks
    }
}

fn explain(error: io::Error) -> Error {
    match setting("perf_event_paranoid").filter(|level| *level > HIGHEST_UPSTREAM_PARANOIA) {
        Some(level) if error.raw_os_error() == Some(libc::EACCES) => Error::Paranoid(level),
        _ => Error::trying("open a CPU's clock")(error),
    }
}

fn is_online(cpu: usize) -> bool {
    aya::util::online_cpus().is_ok_and(|online| online.contains(&(cpu as u32)))
}

pub(super) fn software_event(config: u32) -> perf_event_attr {
    perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: config.into(),
        ..Default::default()
    }
}

pub(super) fn open_event(attributes: &mut perf_event_attr, cpu: usize) -> io::Result<OwnedFd> {
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are initialised and say their own size.
    match unsafe { perf_event_open_sys::perf_event_open(attributes, -1, cpu as i32, -1, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}
