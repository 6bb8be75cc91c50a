//! A thread that writes closed intervals to the store, so that no disk holds up sampling.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use super::Metrics;
use crate::export::Exporter;
use crate::profile::{Frame, Profile, Sample};
use crate::store::{self, Writer};

/// While the store cannot be written, this much waits in memory; beyond it the oldest goes.
const MOST_WAITING_BYTES: usize = 32 << 20;
/// How long the exporters get when the agent ends.
const LAST_EXPORT: Duration = Duration::from_secs(5);

pub struct Keeper {
    waiting: Arc<Mutex<Waiting>>,
    news: SyncSender<SystemTime>,
    thread: JoinHandle<store::Result<()>>,
    metrics: Arc<Metrics>,
}

/// The store's last error, and the intervals that it therefore lacks.
pub struct Unsaved {
    pub error: store::Error,
    pub intervals: Vec<Profile>,
}

#[derive(Default)]
struct Waiting {
    intervals: VecDeque<Profile>,
    bytes: usize,
}

impl Waiting {
    fn pop_oldest(&mut self) -> Option<Profile> {
        self.intervals.pop_front().inspect(|profile| self.bytes -= rough_bytes(profile))
    }
}

impl Keeper {
    pub fn start(
        writer: Writer,
        exporters: Vec<Exporter>,
        metrics: Arc<Metrics>,
    ) -> std::io::Result<Self> {
        let waiting = Arc::<Mutex<Waiting>>::default();
        let (news, inbox) = mpsc::sync_channel(1);
        let worker = Worker {
            writer,
            exporters,
            waiting: waiting.clone(),
            metrics: metrics.clone(),
            tries: 0,
        };
        let thread =
            std::thread::Builder::new().name("store".into()).spawn(|| worker.run(inbox))?;
        Ok(Self { waiting, news, thread, metrics })
    }

    /// Never waits for the disk. `now` is the time by which old data is judged.
    pub fn hand_over(&self, profile: Profile, now: SystemTime) {
        let mut waiting = self.waiting.lock().unwrap();
        waiting.bytes += rough_bytes(&profile);
        waiting.intervals.push_back(profile);
        while waiting.bytes > MOST_WAITING_BYTES && waiting.intervals.len() > 1 {
            waiting.pop_oldest();
            let intervals = self.metrics.store_dropped.inc() + 1;
            if intervals.is_power_of_two() {
                log::error!(intervals; "the store is too far behind; dropping the oldest intervals");
            }
        }
        self.metrics.store_backlog.set(waiting.intervals.len() as i64);
        let _ = self.news.try_send(now);
    }

    /// Whether the store turned out to be damaged, so that nothing more will be written.
    pub fn has_stopped(&self) -> bool {
        self.thread.is_finished()
    }

    /// Writes and exports what is left.
    pub fn finish(self) -> Result<(), Unsaved> {
        drop(self.news);
        let outcome = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let intervals = std::mem::take(&mut self.waiting.lock().unwrap().intervals).into();
        outcome.map_err(|error| Unsaved { error, intervals })
    }
}

struct Worker {
    writer: Writer,
    exporters: Vec<Exporter>,
    waiting: Arc<Mutex<Waiting>>,
    metrics: Arc<Metrics>,
    /// Failures in a row.
    tries: u64,
}

impl Worker {
    fn run(mut self, inbox: Receiver<SystemTime>) -> store::Result<()> {
        for now in inbox {
            let written = self.write_waiting();
            if let Err(error @ store::Error::Damaged(_)) = written {
                return Err(error);
            }
            let maintained = self.writer.maintain(now);
            if let Ok(true) = maintained {
                super::release_free_memory();
            }
            match (written, maintained) {
                (_, Err(error @ store::Error::Damaged(_))) => return Err(error),
                (Err(error), _) | (_, Err(error)) => self.report(&error),
                (Ok(()), Ok(_)) => {
                    self.tries = 0;
                    if self.metrics.set_store_trouble(None) {
                        log::info!("the store can be written again");
                    }
                }
            }
            if let Ok(bytes) = self.writer.bytes() {
                self.metrics.store_bytes.set(bytes as i64);
            }
        }
        let written = self.write_waiting();
        Exporter::finish_all(self.exporters, LAST_EXPORT);
        // The log is as safe a place as the database, so a failure here loses nothing.
        written.inspect(|()| drop(self.writer.checkpoint()))
    }

    fn write_waiting(&mut self) -> store::Result<()> {
        loop {
            let Some(profile) = self.waiting.lock().unwrap().pop_oldest() else { return Ok(()) };
            let outcome = self.writer.append(&profile);
            let mut waiting = self.waiting.lock().unwrap();
            if let Err(error) = outcome {
                waiting.bytes += rough_bytes(&profile);
                waiting.intervals.push_front(profile);
                return Err(error);
            }
            self.metrics.store_backlog.set(waiting.intervals.len() as i64);
            drop(waiting);
            self.metrics.stored.inc();
            log::debug!(samples = profile.sample_count(); "stored an interval");
            self.exporters.iter().for_each(Exporter::wake);
        }
    }

    fn report(&mut self, error: &store::Error) {
        self.metrics.store_failures.inc();
        self.metrics.set_store_trouble(Some(format!("cannot write the store: {error}")));
        self.tries += 1;
        if self.tries.is_power_of_two() {
            let waiting = self.metrics.store_backlog.get();
            log::error!(
                error:%, waiting;
                "cannot write the store; sampling goes on, and intervals wait in memory"
            );
        }
        // Emptying the log may free enough room for the next try.
        let _ = self.writer.checkpoint();
    }
}

fn rough_bytes(profile: &Profile) -> usize {
    let frames = profile.frames.len() * size_of::<Frame>();
    let samples = profile.samples.len() * size_of::<Sample>();
    1024 + frames + samples + profile.stacks.nodes().len() * 32 + profile.threads.len() * 512
}
